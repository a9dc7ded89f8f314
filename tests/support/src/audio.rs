//! Speech with reference transcripts, as mono samples at 16 kHz.

use std::path::{Path, PathBuf};

use crate::commands::{create_command, run_successfully};

pub const SAMPLE_RATE: usize = 16_000;

/// The sample video of the synthetic presenter that has an audio track.
pub fn get_spoken_sample_path() -> PathBuf {
    crate::get_repository_root().join("examples/spoken-presenter.mp4")
}

pub fn decode_audio(path: &Path) -> Vec<f32> {
    let mut ffmpeg = create_command("ffmpeg");
    let result =
        ffmpeg.args(["-v", "error", "-i"]).arg(path).args("-ac 1 -ar 16000 -f f32le -".split(' ')).output().unwrap();
    assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
    result.stdout.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

/// Writes `samples` losslessly as the audio of a Matroska file, with `video` looped to their length.
pub fn write_with_video(samples: &[f32], video: &Path, path: PathBuf) -> PathBuf {
    let raw = path.with_extension("f32");
    std::fs::write(&raw, samples.iter().flat_map(|sample| sample.to_le_bytes()).collect::<Vec<_>>()).unwrap();
    let options =
        format!("-map 1:v -map 0:a -c:v copy -c:a pcm_s16le -t {}", samples.len() as f64 / SAMPLE_RATE as f64);
    let mut ffmpeg = create_command("ffmpeg");
    ffmpeg.args("-v error -y -f f32le -ar 16000 -i".split(' ')).arg(raw).args(["-stream_loop", "-1", "-i"]).arg(video);
    run_successfully(ffmpeg.args(options.split(' ')).arg(&path));
    path
}

/// The path and transcript of each LibriSpeech utterance in `data_directory`.
pub fn list_utterances(data_directory: &Path) -> Vec<(PathBuf, String)> {
    let list = data_directory.join("audio/librispeech/text.tsv");
    let rows = std::fs::read_to_string(&list).unwrap();
    let parse_row = |(name, text): (&str, &str)| (list.with_file_name(name), text.to_owned());
    rows.lines().skip(1).filter_map(|row| row.split_once('\t')).map(parse_row).collect()
}

/// Concatenates `utterances`, each followed by digital silence of a seeded random duration of up to `max_pause`
/// seconds.
pub fn join_utterances(utterances: &[(PathBuf, String)], max_pause: f64) -> (Vec<f32>, String) {
    let mut rng = rand_pcg::Pcg64::new(7, 0);
    let mut samples = Vec::new();
    for (path, _) in utterances {
        samples.extend(decode_audio(path));
        let pause = rand::RngExt::random_range(&mut rng, 0.0..=max_pause);
        samples.resize(samples.len() + (pause * SAMPLE_RATE as f64) as usize, 0.0);
    }
    (samples, utterances.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join(" "))
}

/// The words of `text` in lower case, without punctuation, and with titles spelled as in LibriSpeech.
pub fn normalise_text(text: &str) -> Vec<String> {
    let text = text.to_lowercase();
    let words = text.split(|character: char| !character.is_alphanumeric() && character != '\'');
    let expand_title = |word| match word {
        "mr" => "mister",
        "mrs" => "missus",
        word => word,
    };
    words
        .map(|word| word.trim_matches('\''))
        .filter(|word| !word.is_empty())
        .map(|word| expand_title(word).to_owned())
        .collect()
}

/// The word error rate after [`normalise_text`], in percent. Panics if `reference` has no words.
pub fn compute_wer(reference: &str, hypothesis: &str) -> f64 {
    let [reference, hypothesis] = [reference, hypothesis].map(normalise_text);
    crate::words::compute_token_wer(&reference, &hypothesis)
}
