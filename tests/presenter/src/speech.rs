//! Converts words to viseme keyframes.

use rand::RngExt;
use rand_pcg::Pcg64;

const SECONDS_PER_LETTER: f32 = 0.075;

/// Each parameter is in 0..=1.
#[derive(Clone, Copy)]
pub struct MouthShape {
    pub openness: f32,
    pub width: f32,
    pub teeth: f32,
    pub tongue: f32,
}

const NEUTRAL_VISEME: [f32; 4] = [0.0, 0.5, 0.0, 0.0];

/// The visemes of a to z: approximately those of English, but all distinct.
#[rustfmt::skip]
const VISEMES: [[f32; 4]; 26] = [
    [1.0, 0.7, 0.3, 0.0], [0.0, 0.2, 0.0, 0.0], [0.4, 0.9, 1.0, 0.0], [0.4, 0.5, 0.6, 1.0],
    [0.5, 1.0, 0.4, 0.0], [0.2, 0.4, 1.0, 0.0], [0.7, 0.4, 0.0, 0.5], [0.8, 0.5, 0.0, 0.0],
    [0.3, 1.0, 0.0, 0.0], [0.5, 0.1, 1.0, 0.0], [0.7, 0.9, 0.0, 0.6], [0.8, 0.6, 0.3, 1.0],
    [0.0, 0.7, 0.0, 0.0], [0.4, 0.8, 0.0, 1.0], [0.9, 0.1, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0],
    [0.7, 0.0, 0.0, 1.0], [0.4, 0.3, 0.4, 0.3], [0.2, 1.0, 1.0, 0.0], [0.6, 0.7, 1.0, 0.6],
    [0.5, 0.0, 0.0, 0.0], [0.2, 0.1, 1.0, 0.0], [0.2, 0.0, 0.0, 0.0], [1.0, 1.0, 1.0, 0.0],
    [0.6, 1.0, 0.6, 1.0], [0.8, 0.3, 1.0, 0.0],
];

fn get_viseme(letter: char) -> [f32; 4] {
    VISEMES[(letter as usize + 26 - 'a' as usize % 26) % 26]
}

#[derive(serde::Deserialize)]
pub struct SpokenWord {
    #[serde(rename = "word")]
    pub text: String,
    /// Seconds.
    pub start: f32,
    pub end: f32,
}

pub struct Speech {
    pub words: Vec<SpokenWord>,
    /// In seconds, including the leading and trailing pauses.
    pub duration: f32,
    /// The time in seconds at which each viseme is reached.
    keyframes: Vec<(f32, [f32; 4])>,
}

impl Speech {
    /// An empty sentence is a pause.
    pub fn new(sentences: &[&str], rng: &mut Pcg64) -> Self {
        let (mut words, mut keyframes) = (Vec::new(), vec![(0.0, NEUTRAL_VISEME)]);
        let mut time = rng.random_range(0.6..0.9);
        for sentence in sentences {
            keyframes.push((time - 0.04, NEUTRAL_VISEME));
            for word in sentence.split_whitespace() {
                let start = time;
                // A one-letter word is lengthened.
                let repeat_count = if word.chars().count() == 1 { 3 } else { 1 };
                for letter in word.to_lowercase().chars().flat_map(|letter| std::iter::repeat_n(letter, repeat_count)) {
                    let letter_duration = SECONDS_PER_LETTER * rng.random_range(0.85..1.15);
                    keyframes.push((time + letter_duration / 2.0, get_viseme(letter)));
                    time += letter_duration;
                }
                words.push(SpokenWord { text: word.to_owned(), start, end: time });
            }
            keyframes.push((time + 0.04, NEUTRAL_VISEME));
            time += rng.random_range(0.9..1.2);
        }
        Self { words, duration: time, keyframes }
    }

    /// Articulates `words` at their own timestamps, to match existing audio.
    pub fn from_words(words: Vec<SpokenWord>, duration: f32) -> Self {
        let mut keyframes = vec![(0.0, NEUTRAL_VISEME)];
        for (index, word) in words.iter().enumerate() {
            let letters: Vec<_> = word.text.to_lowercase().chars().filter(|letter| letter.is_alphabetic()).collect();
            let letter_duration = (word.end - word.start) / letters.len() as f32;
            if index == 0 || words[index - 1].end + 0.1 < word.start {
                keyframes.push(((word.start - 0.04).max(0.0), NEUTRAL_VISEME));
            }
            keyframes.extend(letters.iter().zip(0..).map(|(&letter, letter_index)| {
                (word.start + letter_duration * (letter_index as f32 + 0.5), get_viseme(letter))
            }));
            if words.get(index + 1).is_none_or(|next| word.end + 0.1 < next.start) {
                keyframes.push((word.end + 0.04, NEUTRAL_VISEME));
            }
        }
        Self { words, duration, keyframes }
    }

    pub fn interpolate_mouth_shape(&self, time: f32) -> MouthShape {
        let next = self.keyframes.partition_point(|(keyframe_time, _)| *keyframe_time <= time);
        let [openness, width, teeth, tongue] = match self.keyframes.get(next.max(1) - 1..=next) {
            Some(&[(start, from), (end, to)]) => {
                let progress = (time - start) / (end - start);
                let eased = progress * progress * (3.0 - 2.0 * progress);
                std::array::from_fn(|index| from[index] + (to[index] - from[index]) * eased)
            }
            _ => NEUTRAL_VISEME,
        };
        MouthShape { openness, width, teeth, tongue }
    }
}
