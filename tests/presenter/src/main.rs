//! Renders the synthetic presenter: one clip, or a training corpus.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use presenter::{SAMPLE_SENTENCES, Speech, SpokenWord, SyntheticClip};
use rand::SeedableRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_pcg::Pcg64;

const GRID_SLOTS: [&str; 6] = [
    "bin lay place set",
    "blue green red white",
    "at by in with",
    "a b c d e f g h i j k l m n o p q r s t u v x y z",
    "zero one two three four five six seven eight nine",
    "again now please soon",
];
/// Sampled in random order, as negative examples that the model must reject.
const OUT_OF_GRAMMAR_WORDS: &str = "the of and to was that have from this they will would there their what about which when \
    make like time just know take people year good some could them other than then look only come over think also \
    back after work first well even want because these give most rain match goal league vote market police water";

/// Renders a synthetic presenter who articulates words.
#[derive(Parser)]
enum Command {
    /// One video, with an .align file beside it.
    Say {
        #[arg(value_name = "OUT")]
        output_path: PathBuf,
        #[arg(required = true)]
        sentences: Vec<String>,
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// One silent video in which the presenter articulates the words of `lipread-subtitle --format json`.
    Dub {
        #[arg(value_name = "OUT")]
        output_path: PathBuf,
        words: PathBuf,
    },
    /// A directory of clips: three in four are GRID sentences, and the rest are out-of-grammar words.
    Corpus {
        directory: PathBuf,
        #[arg(long, default_value_t = 160)]
        clips: u64,
    },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Say { output_path, sentences, seed } => {
            SyntheticClip::new(&sentences.iter().map(String::as_str).collect::<Vec<_>>(), seed).save(&output_path)
        }
        Command::Dub { output_path, words } => {
            let words: Vec<SpokenWord> = serde_json::from_slice(&std::fs::read(words)?)?;
            let duration = words.last().map_or(0.0, |word| word.end) + 1.0;
            SyntheticClip { speech: Speech::from_words(words, duration), ..SyntheticClip::new(&[], 0) }
                .save(&output_path)
        }
        Command::Corpus { directory, clips } => write_corpus(&directory, clips),
    }
}

fn write_corpus(directory: &Path, clip_count: u64) -> Result<()> {
    std::fs::create_dir_all(directory)?;
    let mut rng = Pcg64::seed_from_u64(1);
    let out_of_grammar_words: Vec<_> = OUT_OF_GRAMMAR_WORDS.split_whitespace().collect();
    // Sampling without replacement makes the words of each slot equally frequent.
    let mut pools = GRID_SLOTS.map(|_| Vec::new());
    for index in 0..clip_count {
        let mut draw_word = |(pool, slot): (&mut Vec<&'static str>, &'static str)| {
            if pool.is_empty() {
                pool.extend(slot.split(' '));
                pool.shuffle(&mut rng);
            }
            pool.pop()
        };
        let words: Vec<_> = match index % 4 {
            3 => out_of_grammar_words.sample(&mut rng, 6).copied().collect(),
            _ => pools.iter_mut().zip(GRID_SLOTS).filter_map(&mut draw_word).collect(),
        };
        let sentence = words.join(" ");
        // The sample's sentences are held out, as is its appearance, which has seed 0.
        if !SAMPLE_SENTENCES.contains(&sentence.as_str()) {
            SyntheticClip::new(&[&sentence], 1000 + index).save(&directory.join(format!("{index:04}.mp4")))?;
        }
    }
    Ok(())
}
