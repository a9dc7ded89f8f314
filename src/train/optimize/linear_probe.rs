//! Trains the output rows of the tokens that `--init` adds, before any other weight changes.
//!
//! With untrained rows, fine-tuning would have to distort the shared layers to tell the new tokens apart, and
//! interpolating those layers with the initial model would undo what it learned.

use anyhow::Result;
use tch::Tensor;

use super::trainer::Trainer;
use crate::decode::FIRST_TEXT_TOKEN;
use crate::model::{Description, Model};
use crate::nets::{Parameters, TensorMap};
use crate::progress_bar;
use crate::runtime::Compute;
use crate::train::augment::Sampler;
use crate::train::config::OptimizerKind;

const LEARNING_RATE: f64 = 0.01;

/// Runs `step_count` steps on the rows that `weights` has and `initial_model` lacks, and returns all weights.
pub fn fit_new_output_rows(
    weights: TensorMap,
    initial_model: &Model,
    metadata: &Description,
    sampler: &Sampler,
    step_count: usize,
    compute: Compute,
) -> Result<TensorMap> {
    let [first_row, end_row] =
        [&initial_model.metadata, metadata].map(|metadata| (FIRST_TEXT_TOKEN + metadata.vocabulary.len()) as i64);
    if first_row == end_row {
        return Ok(weights);
    }
    let mut recipe = sampler.recipe.clone();
    let config = &mut recipe.training;
    (config.learning_rate, config.weight_decay, config.optimizer) = (LEARNING_RATE, 0.0, OptimizerKind::AdamW);
    (config.freeze, config.audio_loss) = (Vec::new(), 0.0);
    let mut parameters = Parameters::for_training(Some(weights), compute);
    parameters.has_frozen_statistics = true;
    let mut trainer = Trainer::new(&recipe, metadata, parameters, TensorMap::new())?;
    for (name, tensor) in &trainer.weights {
        let is_resized = initial_model.tensors.get(name).is_some_and(|initial| initial.size() != tensor.size());
        let _ = tensor.set_requires_grad(is_resized);
        if is_resized {
            let mask = Tensor::zeros_like(tensor);
            let _ = mask.slice(0, first_row, end_row, 1).fill_(1.0);
            trainer.optimizer.gradient_masks.insert(name.clone(), mask);
        }
    }
    let bar = progress_bar("Learning the new words", step_count);
    trainer.run_steps(sampler, 0..step_count, step_count, &bar)?;
    bar.finish_and_clear();
    Ok(trainer.weights.iter().map(|(name, tensor)| (name.clone(), tensor.detach())).collect())
}
