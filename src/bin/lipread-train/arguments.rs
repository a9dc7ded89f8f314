//! Command-line arguments. The doc comments are the `--help` text.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use lipread::decode::{DEFAULT_HOTWORD_BONUS, DEFAULT_LANGUAGE_WEIGHT, SearchMethod};
use lipread::reader::DEFAULT_MIN_CONFIDENCE;
use lipread::train::data::{DEFAULT_HOLD_OUT_FRACTION, Split};

/// Trains, evaluates and inspects lip reading models.
#[derive(Parser)]
#[command(name = "lipread-train", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Train a model. Run the same command again to resume after an interruption.
    #[command(after_help = "Examples:
  lipread-train fit grid --train train.tsv --val val.tsv --out my.safetensors
  lipread-train fit grid --train programmes --same-grammar --hold-out 0.05 --epochs 40 --seed 2 --out news.safetensors
  lipread-train fit grid --init grid --train presenter --negatives interviews --keep 0.3 --name anna --out anna.safetensors
  lipread-train fit grid --train raw --auto-label --audio-model parakeet --credit 'Channel 9' --out news.safetensors
  lipread-train fit my.toml --train lrs3 --device cuda --threads 16 --cache crops --out my.safetensors")]
    Fit(FitArguments),
    /// Populate the crop cache. `fit` and `eval` do this on demand.
    #[command(after_help = "Examples:
  lipread-train prepare grid train.tsv
  lipread-train prepare lrw.toml lrw --split val --device cpu --threads 8 --cache crops")]
    Prepare {
        /// The name of a bundled recipe, or a TOML file.
        recipe: String,
        /// A TSV or CSV list, or a directory of videos with transcripts.
        data: PathBuf,
        /// The split to load, if the directory is LRW, LRS2, LRS3 or CN-CVS.
        #[arg(long, value_enum, default_value_t = Split::Train)]
        split: Split,
        #[command(flatten)]
        resources: Resources,
    },
    /// Evaluate models by word and character error rate, or word models by accuracy, with 95% confidence intervals.
    #[command(after_help = "Examples:
  lipread-train eval grid val.tsv --json
  lipread-train eval grid --negatives interviews
  lipread-train eval grid grid-lfs val.tsv --transcripts --decoder greedy --min-confidence 0
  lipread-train eval grid-words val.tsv --plots plots --lexicon cmudict.dict
  lipread-train eval grid-words val.tsv --stream --hotwords 'please, soon' --hotword-bonus 2
  lipread-train eval avsr.safetensors lrs3 --split test --language-model news.arpa --language-weight 0.3
  lipread-train eval grid val.tsv --device cpu --threads 2 --cache crops")]
    Eval(EvalArguments),
    /// Raise a model's verification thresholds until it rejects the given speech, without training.
    #[command(after_help = "Example:
  lipread-train calibrate my.safetensors --negatives interviews --device cpu --threads 2 --cache crops --out safe.safetensors")]
    Calibrate(CalibrateArguments),
    /// Visualise a model's saliency or attention on a clip.
    #[command(after_help = "Examples:
  lipread-train explain occlusion grid-lfs clip.mp4 --out saliency.png
  lipread-train explain attention grid-words clip.mp4 --out heads.png --device cpu --threads 2 --cache crops")]
    Explain(ExplainArguments),
    /// Convert another project's checkpoint to a model file.
    #[command(after_help = "Examples:
  lipread-train import auto-avsr vsr.pth --units unigram5000_units.txt --out avsr.safetensors
  lipread-train import auto-avsr CMLR_V_WER8.0.zip --out mandarin.safetensors")]
    Import {
        source: ImportSource,
        /// The published PyTorch checkpoint, or a ZIP archive or directory with model.pth and model.json. No code in it is executed.
        checkpoint: PathBuf,
        /// The token list that the checkpoint was trained with. [default: the characters in model.json]
        #[arg(long, value_name = "FILE")]
        units: Option<PathBuf>,
        /// The output model file.
        #[arg(long, value_name = "MODEL")]
        out: PathBuf,
    },
    /// Download a speech recogniser into Hugging Face's cache, and convert it for this machine.
    #[command(after_help = "Examples:\n  lipread-train download\n  lipread-train download nvidia/parakeet-ctc-0.6b")]
    Download {
        /// A Hugging Face id, or a local directory to validate and convert without downloading.
        #[arg(default_value = lipread::model::DEFAULT_AUDIO_MODEL)]
        model: String,
    },
    /// Print a model's metadata.
    #[command(after_help = "Examples:\n  lipread-train info grid\n  lipread-train info my.safetensors --json")]
    Info {
        /// A bundled model's name, or a model file.
        model: String,
        /// Print the file's metadata as JSON.
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub struct FitArguments {
    /// The name of a bundled recipe, or a TOML file.
    pub recipe: String,
    /// A TSV or CSV list, or a directory of videos with subtitles or transcripts. May be repeated.
    #[arg(long, value_name = "DATA", required = true)]
    pub train: Vec<PathBuf>,
    /// The validation set, which selects the best epoch.
    #[arg(long, value_name = "DATA")]
    pub val: Option<PathBuf>,
    /// Without --val, the fraction of the training clips that is held out for validation.
    #[arg(long, value_name = "SHARE", default_value_t = DEFAULT_HOLD_OUT_FRACTION, value_parser = parse_fraction, conflicts_with = "val")]
    pub hold_out: f32,
    /// Videos of speech that the model must not recognise: a directory, a list or one video. Two thirds are trained
    /// on, and the rest calibrate the verification thresholds. May be repeated.
    #[arg(long, value_name = "DATA")]
    pub negatives: Vec<PathBuf>,
    /// Label the videos that have no transcript with a speech recogniser, and time the other transcripts by the audio.
    #[arg(long)]
    pub auto_label: bool,
    /// The speech recogniser of --auto-label: a Hugging Face id or a directory.
    #[arg(long, value_name = "MODEL", default_value = lipread::model::DEFAULT_AUDIO_MODEL, requires = "auto_label")]
    pub audio_model: String,
    /// Fine-tune this model: initialise from its weights, and extend its vocabulary with the transcripts' words.
    #[arg(long, value_name = "MODEL")]
    pub init: Option<String>,
    /// Do not extend the grammar to the transcripts: label out-of-vocabulary words as unknown speech.
    #[arg(long)]
    pub same_grammar: bool,
    /// The output model file. MODEL.metrics.csv and MODEL.metrics.png are written next to it.
    #[arg(long, value_name = "MODEL")]
    pub out: PathBuf,
    /// The model's name in messages and records. [default: the recipe's]
    #[arg(long, value_parser = parse_name)]
    pub name: Option<String>,
    /// The attribution of the training data. It follows that of --init. [default: the recipe's]
    #[arg(long, value_name = "TEXT")]
    pub credit: Option<String>,
    /// Override the recipe's epoch count.
    #[arg(long)]
    pub epochs: Option<usize>,
    /// Override the recipe's weight of the --init model in the saved weights.
    #[arg(long, value_name = "FRACTION", value_parser = parse_fraction, requires = "init")]
    pub keep: Option<f32>,
    /// Override the recipe's random seed.
    #[arg(long)]
    pub seed: Option<u64>,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ImportSource {
    /// A visual checkpoint of Auto-AVSR, in its current or older layout.
    AutoAvsr,
}

#[derive(Args)]
#[command(override_usage = "lipread-train eval [OPTIONS] <MODEL>... <DATA>")]
pub struct EvalArguments {
    /// Bundled model names or model files, followed by a list or a directory of videos with transcripts. Each
    /// additional model is compared with the first. With --negatives and one model, DATA is optional.
    // A single argument, because clap accepts no flag between a variadic positional argument and the next one.
    #[arg(value_name = "MODEL... DATA", required = true)]
    pub inputs: Vec<PathBuf>,
    /// The split to load, if the directory is LRW, LRS2, LRS3 or CN-CVS.
    #[arg(long, value_enum, default_value_t = Split::Test)]
    pub split: Split,
    /// Also count the false words on these videos, in which the models must recognise nothing: a directory, a list or
    /// one video.
    #[arg(long, value_name = "DATA")]
    pub negatives: Option<PathBuf>,
    /// Evaluate word models by streaming error rate, as in the element, instead of by window accuracy.
    #[arg(long)]
    pub stream: bool,
    /// For word models: the output directory for plots of accuracy by viseme count and by boundary distance.
    #[arg(long, value_name = "DIR", conflicts_with = "stream")]
    pub plots: Option<PathBuf>,
    /// A pronunciation lexicon in the CMU dictionary format, for viseme counts. [default: the GRID lexicon]
    #[arg(long, value_name = "FILE")]
    pub lexicon: Option<PathBuf>,
    /// Print JSON, with rates as fractions.
    #[arg(long)]
    pub json: bool,
    /// Also print each clip's reference and hypothesis.
    #[arg(long)]
    pub transcripts: bool,
    /// The search algorithm that decodes the network's output.
    #[arg(long, value_enum, default_value_t)]
    pub decoder: SearchMethod,
    /// Discard words with a lower confidence. 0 keeps every word.
    #[arg(long, default_value_t = DEFAULT_MIN_CONFIDENCE, value_parser = parse_fraction)]
    pub min_confidence: f32,
    /// Words to boost, separated by commas, spaces or newlines.
    #[arg(long, value_name = "NAMES", default_value = "", hide_default_value = true)]
    pub hotwords: String,
    /// The score bonus of a hotword, in nats.
    #[arg(long, default_value_t = DEFAULT_HOTWORD_BONUS, value_parser = parse_weight)]
    pub hotword_bonus: f32,
    /// An n-gram language model in the ARPA format.
    #[arg(long, value_name = "FILE")]
    pub language_model: Option<PathBuf>,
    /// The weight of the language model's score.
    #[arg(long, default_value_t = DEFAULT_LANGUAGE_WEIGHT, value_parser = parse_weight)]
    pub language_weight: f32,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Args)]
pub struct CalibrateArguments {
    /// A bundled model's name, or a model file.
    pub model: String,
    /// Videos of speech that the model must not recognise: a directory, a list or one video.
    #[arg(long, value_name = "DATA")]
    pub negatives: PathBuf,
    /// The output model file.
    #[arg(long, value_name = "MODEL")]
    pub out: PathBuf,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Args)]
pub struct ExplainArguments {
    pub method: ExplainMethod,
    /// A bundled model's name, or a model file.
    pub model: String,
    /// A clip of at most 20 seconds. The active speaker's face is used.
    pub video: PathBuf,
    /// The output file: a .png contact sheet or, for occlusion, an .mp4 video.
    #[arg(long, value_name = "PATH")]
    pub out: PathBuf,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ExplainMethod {
    /// Slide a black patch over each crop, and map the probability drop of each frame's most likely token.
    Occlusion,
    /// Plot each attention head's weights around each word, for a word model.
    Attention,
}

#[derive(Args)]
pub struct Resources {
    /// The compute device: auto, cpu, cuda or cuda:N.
    #[arg(long, default_value = "auto")]
    pub device: String,
    /// The number of CPU threads. [default: all cores]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// The crop cache directory. [default: ~/.cache/lipread]
    #[arg(long, value_name = "DIR")]
    pub cache: Option<PathBuf>,
}

fn parse_fraction(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction)).ok_or("expected a number in 0..=1")
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.trim().is_empty() && !text.contains(char::is_control);
    is_valid.then(|| text.to_owned()).ok_or("expected one line of text")
}

fn parse_weight(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|weight| (0.0..=100.0).contains(weight)).ok_or("expected a number in 0..=100")
}
