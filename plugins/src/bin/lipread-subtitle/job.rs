//! Writes the outputs of one job that are missing or stale.

use std::path::Path;

use anyhow::{Context, Result};
use lipread::files::AtomicFile;
use lipread::subtitles::record::Provenance;

use crate::arguments::Arguments;
use crate::models::Models;
use crate::pipeline::transcribe_video;
use crate::plan::{Job, compute_fingerprint, get_relative_video_path};

pub enum Outcome {
    Transcribed {
        provenance: Provenance,
        warnings: Vec<String>,
    },
    /// An earlier run wrote the outputs from the same video and options.
    UpToDate(Provenance),
    /// The subtitle file exists, and lipread did not write it, or it has been edited.
    Foreign,
}

/// `report_progress` gets the fraction of the video that is processed.
pub fn run_job(
    job: &Job,
    arguments: &Arguments,
    models: &Models,
    thread_count: usize,
    report_progress: impl FnMut(f64),
) -> Result<Outcome> {
    let describe_failure = || format!("cannot subtitle {}", job.video.display());
    let video_mark = compute_fingerprint(&job.video)?;
    let is_foreign =
        |output: &Path| anyhow::Ok(output.symlink_metadata().is_ok() && Provenance::find_matching(output)?.is_none());
    if !arguments.overwrite && is_foreign(&job.subtitles)? && job.burn_in.as_deref().map_or(Ok(true), is_foreign)? {
        return Ok(Outcome::Foreign);
    }
    let modality = models.choose_modality(&job.video).with_context(describe_failure)?;
    let mut provenance = Provenance {
        video: get_relative_video_path(&job.subtitles, &job.video),
        video_mark,
        ..models.create_provenance(modality).with_context(describe_failure)?
    };
    let needs_writing = |output: &Path, new: &Provenance| {
        let is_stale = |old: Provenance| {
            (&old.video_mark, &old.model_hash, &old.options) != (&new.video_mark, &new.model_hash, &new.options)
        };
        anyhow::Ok(
            arguments.overwrite
                || output.symlink_metadata().is_err()
                || Provenance::find_matching(output)?.is_some_and(is_stale),
        )
    };
    let create_file =
        |output: &Path| anyhow::Ok(needs_writing(output, &provenance)?.then(|| AtomicFile::new(output)).transpose()?);
    let (mut subtitles, burn_in) =
        (create_file(&job.subtitles)?, job.burn_in.as_deref().map_or(Ok(None), create_file)?);
    if subtitles.is_none() && burn_in.is_none() {
        return Ok(Provenance::find_matching(&job.subtitles)?.map_or(Outcome::Foreign, Outcome::UpToDate));
    }

    let transcript = transcribe_video(&job.video, arguments, modality, burn_in.as_ref(), thread_count, report_progress)
        .with_context(describe_failure)?;
    subtitles.iter_mut().try_for_each(|file| file.write_all(transcript.format(arguments.format).as_bytes()))?;
    provenance.words = transcript.iter_words().count();
    provenance.unread_seconds = transcript.unrecognised_duration.as_secs_f64();
    for (file, output) in subtitles.zip(Some(&job.subtitles)).into_iter().chain(burn_in.zip(job.burn_in.as_ref())) {
        // A user may have saved a file at this path during the transcription.
        if needs_writing(output, &provenance)? {
            provenance.clone().commit_output(file, output)?;
        }
    }
    Ok(Outcome::Transcribed { provenance, warnings: transcript.warnings })
}
