//! The state needed to resume an interrupted run, in one file next to the model.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::metrics::EpochMetrics;
use crate::files;
use crate::model::tensor_file;
use crate::nets::TensorMap;
use crate::runtime::to_floats;
use crate::train::data::Example;

const MAX_BYTES: u64 = 16 << 30;
/// The tensor with the start, end and tolerance of each force-aligned word.
const TIMINGS_TENSOR: &str = "timings";
const MOMENT_PREFIX: &str = "optimizer.";

/// The checkpoint's JSON metadata. The serialised keys are part of the released format.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    /// A hash of the recipe and the data. A checkpoint resumes only a run with the same fingerprint.
    #[serde(rename = "run")]
    pub run_fingerprint: String,
    #[serde(rename = "epochs_done")]
    pub completed_epoch_count: usize,
    #[serde(rename = "least_error")]
    pub best_validation_error: Option<f64>,
    #[serde(default)]
    pub history: Vec<EpochMetrics>,
}

pub struct Checkpoint {
    pub progress: Progress,
    pub weights: TensorMap,
    pub moments: TensorMap,
}

impl Checkpoint {
    pub fn get_path(model_path: &Path) -> PathBuf {
        model_path.with_added_extension("checkpoint")
    }

    /// Loads the checkpoint at `path`, which must match `run_fingerprint`, and restores the word timings of
    /// `examples`.
    pub fn resume(path: &Path, run_fingerprint: &str, examples: &mut [Example]) -> Result<Self> {
        let mut file = files::open_regular_file(path, MAX_BYTES)?;
        let mut parse = || {
            let (json, header) = tensor_file::read_metadata(&mut file)?;
            let progress: Progress = serde_json::from_str(&json)?;
            ensure!(
                progress.run_fingerprint == run_fingerprint,
                "the checkpoint is from a run with another recipe or other data"
            );
            let mut checkpoint = Self { progress, weights: TensorMap::new(), moments: TensorMap::new() };
            for (name, tensor) in tensor_file::read_tensors(&mut file, &header)? {
                match name.strip_prefix(MOMENT_PREFIX) {
                    Some(name) => checkpoint.moments.insert(name.to_owned(), tensor),
                    None => checkpoint.weights.insert(name, tensor),
                };
            }
            let timings = checkpoint.weights.remove(TIMINGS_TENSOR).as_ref().map(to_floats).unwrap_or_default();
            let aligned_examples = examples.iter_mut().filter(|example| example.needs_alignment);
            for (label, &[start, end, tolerance]) in
                aligned_examples.flat_map(|example| &mut example.labels).zip(timings.as_chunks().0)
            {
                (label.frames, label.tolerance) = (start..end, tolerance);
            }
            Ok(checkpoint)
        };
        parse().with_context(|| format!("cannot resume from {}; delete it, or choose another --out", path.display()))
    }

    pub fn write(
        path: &Path,
        progress: &Progress,
        weights: &TensorMap,
        moments: &TensorMap,
        examples: &[Example],
    ) -> Result<()> {
        let labels = examples.iter().filter(|example| example.needs_alignment).flat_map(|example| &example.labels);
        let timings: Vec<_> =
            labels.flat_map(|label| [label.frames.start, label.frames.end, label.tolerance]).collect();
        let timings = (!timings.is_empty()).then(|| (TIMINGS_TENSOR.to_owned(), Tensor::from_slice(&timings)));
        let weights = weights.iter().map(|(name, tensor)| (name.clone(), tensor.shallow_clone()));
        let moments = moments.iter().map(|(name, tensor)| (format!("{MOMENT_PREFIX}{name}"), tensor.shallow_clone()));
        let bytes =
            tensor_file::serialise(serde_json::to_string(progress)?, &weights.chain(moments).chain(timings).collect())?;
        Ok(files::write_atomically(path, &bytes)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_round_trips_with_the_released_keys() {
        let released = serde_json::json!({
            "run": "0f",
            "epochs_done": 1,
            "least_error": 0.5,
            "history": [{"epoch": 1, "loss": 2.5, "validation_error": 0.5, "seconds": 3.5}],
        });
        let progress: Progress = serde_json::from_value(released.clone()).unwrap();
        assert_eq!(serde_json::to_value(progress).unwrap(), released);
    }
}
