//! `lipread-train`: trains, evaluates and inspects models.

mod arguments;
mod calibrate;
mod eval;
mod explain;
mod fit;
mod report;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use lipread::compute::{Compute, set_thread_count};
use lipread::files;
use lipread::model::{AudioModel, Model, auto_avsr, hub};
use lipread::runtime::catch_torch_panic;
use lipread::train::data::{Clip, CropCache, SkippedClips, Split, Transcripts, load_corpus};
use lipread::train::recipe::{AUTO_AVSR, Recipe};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::FmtSpan;

use arguments::{Arguments, Command, ImportSource, Resources};

fn main() -> ExitCode {
    let Arguments { command } = Arguments::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().with_default_directive(tracing::Level::INFO.into()).from_env_lossy())
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .with_target(false)
        .init();
    match catch_torch_panic(|| run_command(command)).and_then(|output| Ok(writeln!(std::io::stdout(), "{output}")?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lipread-train: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Returns the text for standard output.
fn run_command(command: Command) -> Result<String> {
    match command {
        Command::Fit(arguments) => {
            configure_compute(&arguments.resources).and_then(|compute| fit::run_fit(&arguments, compute))
        }
        Command::Prepare { recipe, data, split, resources } => {
            let compute = configure_compute(&resources)?;
            let cache = CropCache::for_training(resources.cache, &Recipe::open(&recipe)?, compute)?;
            let clips = cache.prepare_all_clips(&load_all_clips(&data, split, Transcripts::Required)?)?;
            Ok(format!("{} clips are cached in {}", clips.len(), cache.get_directory().display()))
        }
        Command::Eval(arguments) => {
            configure_compute(&arguments.resources).and_then(|compute| eval::run_eval(arguments, compute))
        }
        Command::Calibrate(arguments) => {
            configure_compute(&arguments.resources).and_then(|compute| calibrate::run_calibrate(arguments, compute))
        }
        Command::Explain(arguments) => {
            configure_compute(&arguments.resources).and_then(|compute| explain::run_explain(arguments, compute))
        }
        Command::Import { source: ImportSource::AutoAvsr, checkpoint, units, out } => {
            files::check_writable(&out)?;
            let model = auto_avsr::import_checkpoint(
                &checkpoint,
                units.as_deref(),
                Recipe::open(AUTO_AVSR)?.describe_model([]),
            )?;
            model.save(&out)?;
            Ok(format!("Wrote {}: {} parameters", out.display(), model.parameter_count()))
        }
        Command::Download { model } => {
            let directory = hub::download_model(&model)?;
            AudioModel::shared(&model, Compute::named("auto")?)?;
            Ok(format!("{model} is ready in {}", directory.display()))
        }
        Command::Info { model, json } => {
            let model = Model::open(&model)?;
            Ok(if json { serde_json::to_string_pretty(&model.metadata)? } else { report::format_model(&model) })
        }
    }
}

fn configure_compute(resources: &Resources) -> Result<Compute> {
    let compute = Compute::named(&resources.device)?;
    let thread_count = resources.threads.map_or(std::thread::available_parallelism()?.get(), usize::from);
    set_thread_count(thread_count);
    configure_allocator();
    rayon::ThreadPoolBuilder::new().num_threads(thread_count).build_global()?;
    Ok(compute)
}

/// Keeps freed memory in the process. Training reallocates the same large buffers at every step, and returning them
/// to the kernel costs 20% of the run time in page faults.
fn configure_allocator() {
    // SAFETY: mallopt only sets the allocator's thresholds.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 30);
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
    }
}

/// Loads a corpus, and fails if any file cannot be loaded, because omitting a clip would change a score.
fn load_all_clips(data: &Path, split: Split, transcripts: Transcripts) -> Result<Vec<Clip>> {
    let mut skipped = SkippedClips::default();
    let clips = load_corpus(data, split, transcripts, &mut skipped)?;
    skipped.ensure_no_errors()?;
    skipped.log_warnings();
    Ok(clips)
}
