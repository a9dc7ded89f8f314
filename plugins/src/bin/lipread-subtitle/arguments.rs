use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use lipread::model::DEFAULT_AUDIO_MODEL;
use lipread::reader::DEFAULT_MIN_CONFIDENCE;
use lipread::reader::audio::Language;

/// Subtitles videos from their audio, or by reading lips. It writes NAME.srt for NAME.mp4, and skips outputs that are up to date.
#[derive(Parser)]
#[command(
    name = "lipread-subtitle",
    version,
    after_help = "Examples:
  lipread-subtitle clip.mp4
  lipread-subtitle --format vtt --out-dir subtitles --jobs 4 archive
  lipread-subtitle --modality audio --language-code de --audio-model models/parakeet radio.mp3
  lipread-subtitle --burn --overwrite --min-confidence 0.3 clip.mp4
  lipread-subtitle --model avsr.safetensors --device cuda --hotwords 'Saka, Rice' --language-model news.arpa archive"
)]
pub struct Arguments {
    /// Videos, and directories to search for videos.
    #[arg(value_name = "VIDEO_OR_DIRECTORY", required = true)]
    pub inputs: Vec<PathBuf>,
    /// The input from which words are recognised.
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub modality: Modality,
    /// The lip model: a bundled model's name, or a model file. [default: grid]
    #[arg(long)]
    pub model: Option<String>,
    /// The speech recogniser: a Hugging Face id, which is downloaded on first use, or a directory.
    #[arg(long, value_name = "MODEL", default_value = DEFAULT_AUDIO_MODEL)]
    pub audio_model: String,
    /// The language that is spoken, such as en. Words from audio are restricted to its script.
    #[arg(long, value_name = "CODE")]
    pub language_code: Option<Language>,
    /// The output format.
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// The output directory, which mirrors the input directories. By default, outputs go next to the videos.
    #[arg(long, value_name = "DIR")]
    pub out_dir: Option<PathBuf>,
    /// Also write NAME.captioned.mp4, with the captions burnt in and the audio kept.
    #[arg(long)]
    pub burn: bool,
    /// Replace existing files, including those that lipread did not write.
    #[arg(long)]
    pub overwrite: bool,
    /// How many videos to process concurrently. [default: one for each core]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
    /// auto, cpu, cuda or cuda:N.
    #[arg(long, default_value = "auto")]
    pub device: String,
    /// Drop words with a lower confidence. 0 writes every hypothesis.
    #[arg(long, default_value_t = DEFAULT_MIN_CONFIDENCE, value_parser = parse_fraction)]
    pub min_confidence: f32,
    /// Names to bias the decoder towards, separated by commas, spaces or new lines.
    #[arg(long, value_name = "NAMES", default_value = "", hide_default_value = true)]
    pub hotwords: String,
    /// An n-gram model in the ARPA format.
    #[arg(long, value_name = "FILE")]
    pub language_model: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Modality {
    /// audio-visual for a file with audio; video for a file without, and when --model is given.
    #[default]
    Auto,
    /// Words from the audio, each attributed to the face whose mouth moves most.
    AudioVisual,
    /// Words from the audio, with no face tracking.
    Audio,
    /// Words from the lips.
    Video,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    #[default]
    Srt,
    /// WebVTT.
    Vtt,
    /// A list of words with their times, confidence, speaker and face.
    Json,
}

impl Format {
    pub fn get_extension(self) -> &'static str {
        match self {
            Self::Srt => "srt",
            Self::Vtt => "vtt",
            Self::Json => "json",
        }
    }
}

fn parse_fraction(text: &str) -> Result<f32, String> {
    text.parse()
        .ok()
        .filter(|value| (0.0..=1.0).contains(value))
        .ok_or_else(|| format!("expected a number in 0..=1, got {text}"))
}
