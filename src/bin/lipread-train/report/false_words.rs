//! The false words of `eval --negatives`, as a table and as JSON.

use lipread::tokenizer::text::join_words;
use lipread::train::data::Clip;
use lipread::train::evaluate::{FalseWords, RateEstimate, estimate_false_word_rate};
use serde_json::{Value, json};

/// One model's output for each negative clip.
pub struct NegativeScores {
    pub model: String,
    pub default_mode: Vec<FalseWords>,
    /// With the thresholds of `text-mode=word`.
    pub word_mode: Vec<FalseWords>,
}

impl NegativeScores {
    fn count_words(&self) -> usize {
        self.default_mode.iter().map(|clip| clip.words.len()).sum()
    }

    fn sum_minutes(&self) -> f64 {
        self.default_mode.iter().map(|clip| clip.minutes).sum()
    }

    /// Iterates over the clips that have false words: the video, the first word's time in seconds, and the text.
    fn iter_transcripts<'a>(&'a self, clips: &'a [Clip]) -> impl Iterator<Item = (String, f64, String)> {
        clips.iter().zip(&self.default_mode).filter_map(|(clip, FalseWords { words, .. })| {
            let text = join_words(words.iter().map(|word| word.text.as_str()));
            Some((clip.video.to_string_lossy().into_owned(), words.first()?.start.as_secs_f64(), text))
        })
    }

    /// Lists the false words of `clips`, which may be empty, under `transcripts`.
    pub fn to_json(&self, clips: &[Clip]) -> Value {
        let [rate, word_mode_rate] = [&self.default_mode, &self.word_mode].map(|clips| estimate_false_word_rate(clips));
        let mut object = json!({
            "clips": self.default_mode.len(),
            "minutes": self.sum_minutes(),
            "false_words": self.count_words(),
            "false_words_per_minute": rate.value,
            "false_words_per_minute_interval": rate.interval,
            "word_mode_per_minute": word_mode_rate.value,
            "word_mode_per_minute_interval": word_mode_rate.interval,
        });
        if !clips.is_empty() {
            let rows = self
                .iter_transcripts(clips)
                .map(|(video, start, text)| json!({"video": video, "start": start, "read": text}));
            object["transcripts"] = rows.collect();
        }
        object
    }
}

/// Formats the false words of `clips`, which may be empty, and then one row for each model.
pub fn format_false_word_table(models: &[NegativeScores], clips: &[Clip]) -> String {
    let header = ["model", "minutes", "false words", "false words a minute (95% interval)", "with text-mode=word"];
    let (mut text, mut rows) = (String::new(), vec![header.map(String::from).to_vec()]);
    for scores in models {
        text.extend(
            scores
                .iter_transcripts(clips)
                .map(|(video, start, words)| format!("{video} at {start:.1} s\t{}\t{words}\n", scores.model)),
        );
        let format_rate = |clips: &[FalseWords]| {
            let RateEstimate { value, interval: [low, high] } = estimate_false_word_rate(clips);
            format!("{value:.1} ({low:.1} to {high:.1})")
        };
        rows.push(vec![
            scores.model.clone(),
            format!("{:.1}", scores.sum_minutes()),
            scores.count_words().to_string(),
            format_rate(&scores.default_mode),
            format_rate(&scores.word_mode),
        ]);
    }
    text + &super::format_table(&rows)
}
