//! `calibrate`: raises a model's verification thresholds, without training.

use std::sync::Arc;

use anyhow::Result;
use lipread::compute::Compute;
use lipread::files;
use lipread::model::Model;
use lipread::reader::Engine;
use lipread::train::data::{CropCache, Split, Transcripts, cut_negative_segments};
use lipread::train::optimize::calibrate_thresholds;

use crate::arguments::CalibrateArguments;
use crate::load_all_clips;

/// Returns the text for standard output.
pub fn run_calibrate(arguments: CalibrateArguments, compute: Compute) -> Result<String> {
    let mut model = Model::open(&arguments.model)?;
    files::check_writable(&arguments.out)?;
    let engine = Arc::new(Engine::new(&model, compute)?);
    engine.check_streaming_support(Default::default())?;
    let cache = CropCache::new(arguments.resources.cache, &model.metadata, compute)?;
    let videos = cache.prepare_all_clips(&load_all_clips(&arguments.negatives, Split::Train, Transcripts::Ignored)?)?;
    model.metadata.decoding = calibrate_thresholds(&engine, &cut_negative_segments(&videos)?)?;
    model.save(&arguments.out)?;
    let [before, after] = [&engine.metadata.decoding, &model.metadata.decoding];
    Ok(format!(
        "Wrote {}: prompt_evidence {} to {}, patient_evidence {} to {}\n\
         High thresholds reject true sentences too, so check the model with eval",
        arguments.out.display(),
        before.prompt_evidence,
        after.prompt_evidence,
        before.patient_evidence,
        after.patient_evidence
    ))
}
