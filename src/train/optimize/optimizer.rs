//! AdamW and Muon, with serialisable state, and the learning rate schedules.

use tch::{Kind, Tensor};

use crate::nets::TensorMap;
use crate::train::config::{LearningRateSchedule, OptimizerKind};

const BETA1: f64 = 0.9;
const BETA2: f64 = 0.99;
/// The fraction of the run over which the learning rate increases linearly.
const WARMUP_FRACTION: f64 = 0.03;

impl LearningRateSchedule {
    /// Returns the learning rate multiplier at `step` of `step_count`: linear warm-up, then decay to zero.
    pub fn compute_factor(self, step: usize, step_count: usize) -> f64 {
        let progress = (step as f64 + 0.5) / step_count as f64;
        let remaining = (1.0 - progress) / (1.0 - WARMUP_FRACTION);
        (progress / WARMUP_FRACTION).min(match self {
            Self::Linear => remaining,
            Self::Cosine => (remaining.min(1.0) * std::f64::consts::FRAC_PI_2).sin().powi(2),
        })
    }
}

pub struct Optimizer {
    pub kind: OptimizerKind,
    pub moments: TensorMap,
    /// Factors for the gradients of the parameters with these names.
    pub gradient_masks: TensorMap,
}

impl Optimizer {
    /// Applies and clears the gradients. `step` is zero-based; `dtype` is the precision of Muon's
    /// orthogonalisation.
    pub fn step(
        &mut self,
        parameters: &mut TensorMap,
        step: usize,
        learning_rate: f64,
        weight_decay: f64,
        dtype: Kind,
    ) {
        let _no_grad = tch::no_grad_guard();
        for (name, parameter) in
            parameters.iter_mut().filter(|(_, tensor)| tensor.requires_grad() && tensor.grad().defined())
        {
            let gradient = self.gradient_masks.get(name).map_or(parameter.grad(), |mask| parameter.grad() * mask);
            let mut update_moment = |moment: &str, value: &Tensor, beta: f64| {
                let moment = self.moments.entry(format!("{name}.{moment}")).or_insert_with(|| value.zeros_like());
                *moment = moment.to_device(value.device());
                moment.lerp_(value, 1.0 - beta)
            };
            let mean = update_moment("mean", &gradient, BETA1);
            let update = if self.kind == OptimizerKind::Muon
                && parameter.dim() > 1
                && !["output", "embedding", "bias"].iter().any(|part| name.contains(part))
            {
                orthogonalise(&gradient.lerp(&mean, BETA1).flatten(1, -1).to_kind(dtype)).reshape_as(parameter)
            } else {
                let square = update_moment("square", &gradient.square(), BETA2);
                let compute_bias_correction = |beta: f64| 1.0 - beta.powf(step as f64 + 1.0);
                mean / compute_bias_correction(BETA1) / ((square / compute_bias_correction(BETA2)).sqrt() + 1e-8)
            };
            if parameter.dim() > 1 {
                *parameter *= 1.0 - learning_rate * weight_decay;
            }
            *parameter -= update.to_kind(Kind::Float) * learning_rate;
            parameter.zero_grad();
        }
    }
}

/// Approximately orthogonalises `matrix` by Newton-Schulz iteration. The result is scaled to the magnitude of an
/// AdamW update, so that both optimizers share one learning rate.
fn orthogonalise(matrix: &Tensor) -> Tensor {
    let (row_count, column_count) = (matrix.size()[0], matrix.size()[1]);
    if row_count > column_count {
        return orthogonalise(&matrix.tr()).tr();
    }
    let mut x = matrix / (matrix.norm() + 1e-12);
    for _ in 0..5 {
        let gram = x.matmul(&x.tr());
        x = &x * 3.4445 + (gram.matmul(&gram) * 2.0315 - gram * 4.7750).matmul(&x);
    }
    x * (0.2 * (column_count as f64).sqrt())
}
