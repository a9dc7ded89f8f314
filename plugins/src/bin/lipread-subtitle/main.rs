//! `lipread-subtitle`: subtitles files and directories, several at a time with one shared model.

mod arguments;
mod job;
mod models;
mod pipeline;
mod plan;
mod summary;
mod transcript;

use std::cmp::Reverse;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use clap::Parser;
use parking_lot::Mutex;

use arguments::Arguments;
use job::{Outcome, run_job};
use models::Models;
use plan::Planner;
use summary::Summary;

fn main() -> ExitCode {
    match run_jobs(&Arguments::parse()) {
        Ok(summary) if summary.failed_count == 0 => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("lipread-subtitle: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run_jobs(arguments: &Arguments) -> Result<Summary> {
    gst::init()?;
    gstlipread::plugin_register_static()?;
    let models = Models::load(arguments)?;

    let planned = Planner::plan_jobs(arguments);
    let bar = lipread::progress_bar("Transcribing", planned.iter().flatten().map(|job| job.byte_count as usize).sum());
    let mut summary = Summary::new(planned.len());
    let mut jobs: Vec<_> =
        planned.into_iter().flat_map(|job| job.map_err(|error| summary.report_failure(&error, &bar))).collect();
    // Largest first, which minimises the idle time at the end.
    jobs.sort_by_key(|job| Reverse(job.byte_count));
    let core_count = std::thread::available_parallelism()?.get();
    let worker_count = arguments.jobs.map_or(core_count, usize::from).min(jobs.len()).max(1);
    let (next_index, summary) = (AtomicUsize::new(0), Mutex::new(summary));
    let run_worker = || {
        while let Some(job) = jobs.get(next_index.fetch_add(1, Ordering::Relaxed)) {
            let mut reported_bytes = 0;
            let mut report_progress = |fraction: f64| {
                let processed_bytes = reported_bytes.max((fraction.min(1.0) * job.byte_count as f64) as u64);
                bar.inc(processed_bytes - std::mem::replace(&mut reported_bytes, processed_bytes));
            };
            let outcome = run_job(job, arguments, &models, core_count.div_ceil(worker_count), &mut report_progress);
            match outcome {
                Ok(Outcome::Transcribed { .. }) => report_progress(1.0),
                _ => bar.dec_length(job.byte_count - reported_bytes),
            }
            summary.lock().report_outcome(job, outcome, &bar);
        }
    };
    std::thread::scope(|scope| (0..worker_count).for_each(|_| drop(scope.spawn(run_worker))));
    bar.finish_and_clear();
    let summary = summary.into_inner();
    summary.print_totals();
    Ok(summary)
}
