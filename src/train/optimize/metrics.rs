//! Writes the per-epoch loss and validation error as a CSV file and a plot next to the model.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::train::plot::{Series, draw_line_charts};

/// Epoch 0 is the initial model. Field names are the CSV columns and checkpoint keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct EpochMetrics {
    pub epoch: usize,
    pub loss: Option<f64>,
    /// The word error rate or, for a word model, the fraction of misclassified windows.
    pub validation_error: Option<f64>,
    pub seconds: f64,
}

pub fn save_metrics(model_path: &Path, epochs: &[EpochMetrics]) -> Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    epochs.iter().try_for_each(|epoch| writer.serialize(epoch))?;
    files::write_atomically(&model_path.with_added_extension("metrics.csv"), &writer.into_inner()?)?;
    let create_series = |get_value: fn(&EpochMetrics) -> Option<f64>| {
        [Series {
            name: "",
            points: epochs.iter().filter_map(|metrics| Some((metrics.epoch as f64, get_value(metrics)?))).collect(),
        }]
    };
    let (loss, error) =
        (create_series(|metrics| metrics.loss), create_series(|metrics| Some(metrics.validation_error? * 100.0)));
    draw_line_charts(&[(["epoch", "training loss"], &loss), (["epoch", "validation error, %"], &error)])?
        .save_png(&model_path.with_added_extension("metrics.png"))
}
