//! Reports each job's outcome, and counts them.

use std::io::Write;

use anyhow::Result;
use indicatif::{HumanDuration, ProgressBar};
use lipread::subtitles::record::Provenance;

use crate::job::Outcome;
use crate::plan::Job;

#[derive(Default)]
pub struct Summary {
    job_count: usize,
    transcribed_count: usize,
    skipped_count: usize,
    pub failed_count: usize,
}

/// Unlike `println!`, ignores a closed pipe.
fn print_line(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn describe_result(provenance: &Provenance) -> String {
    match provenance.options.iter().any(|option| option.starts_with("modality=")) {
        true => format!("{} words from audio", provenance.words),
        false => format!("{} words, {:.1} s of unrecognised speech", provenance.words, provenance.unread_seconds),
    }
}

impl Summary {
    pub fn new(job_count: usize) -> Self {
        Self { job_count, ..Self::default() }
    }

    pub fn report_failure(&mut self, error: &anyhow::Error, bar: &ProgressBar) {
        self.failed_count += 1;
        bar.suspend(|| eprintln!("lipread-subtitle: {error:#}"));
    }

    pub fn report_outcome(&mut self, job: &Job, outcome: Result<Outcome>, bar: &ProgressBar) {
        let (count, text) = match outcome {
            Ok(Outcome::Transcribed { provenance, warnings }) => {
                for warning in warnings {
                    bar.suspend(|| eprintln!("lipread-subtitle: warning: {}: {warning}", job.video.display()));
                }
                (&mut self.transcribed_count, describe_result(&provenance))
            }
            Ok(Outcome::UpToDate(provenance)) => {
                (&mut self.skipped_count, format!("skipped as finished, {}", describe_result(&provenance)))
            }
            Ok(Outcome::Foreign) => (
                &mut self.skipped_count,
                "skipped, since lipread did not write this version of it (see --overwrite)".into(),
            ),
            Err(error) => return self.report_failure(&error, bar),
        };
        *count += 1;
        let done_count = self.transcribed_count + self.skipped_count + self.failed_count;
        // A log has no progress bar, so each line gives the remaining time.
        let has_estimate = bar.is_hidden() && self.transcribed_count > 0 && done_count < self.job_count;
        let estimate = if has_estimate { format!(", {} left", HumanDuration(bar.eta())) } else { String::new() };
        let (video, output) = (job.video.display(), job.subtitles.display());
        bar.suspend(|| print_line(&format!("[{done_count}/{}{estimate}] {video} -> {output}: {text}", self.job_count)));
    }

    pub fn print_totals(&self) {
        print_line(&format!(
            "{} read, {} skipped, {} failed",
            self.transcribed_count, self.skipped_count, self.failed_count
        ));
    }
}
