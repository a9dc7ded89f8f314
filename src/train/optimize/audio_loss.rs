//! The auxiliary loss that matches each frame's encoding with the audio of that frame (InfoNCE).
//!
//! It needs no transcript, so the faces of `--negatives` teach articulation too. The distractors are the other frames
//! of the same sample, which have the same face and voice, so recognising the speaker does not lower it.

use tch::{Kind, Tensor};

use crate::train::data::AUDIO_FEATURE_COUNT;

const TEMPERATURE: f64 = 0.1;
/// Broadcast audio may be this many frames from the video, so a sample of negatives takes its best offset.
const MAX_OFFSET_FRAMES: i64 = 4;

/// Returns the mean loss per frame. `predictions` and `targets` are `[batch, frames, AUDIO_FEATURE_COUNT]`; a frame
/// without audio has a target of zeros. `is_synchronised` has one value for each sample.
pub fn compute_audio_loss(predictions: &Tensor, targets: &Tensor, is_synchronised: &[bool]) -> Tensor {
    debug_assert_eq!(targets.size()[2], AUDIO_FEATURE_COUNT as i64);
    let normalise = |x: &Tensor| x * (x.square().sum_dim_intlist(2, true, None) + 1e-6).rsqrt();
    let has_audio = targets.ne(0.0).any_dim(2, false).to_kind(Kind::Float);
    let logits = normalise(&predictions.to_kind(Kind::Float)).matmul(&normalise(targets).transpose(1, 2)) / TEMPERATURE;
    let log_probs = (logits + (has_audio.unsqueeze(1) - 1.0) * 100.0).log_softmax(2, Kind::Float);
    let is_pair = has_audio.unsqueeze(1) * has_audio.unsqueeze(2);
    let is_synchronised = Tensor::from_slice(is_synchronised).to_device(targets.device());
    let compute_sample_losses = |offset: i64| {
        let weights = is_pair.diagonal(offset, 1, 2);
        let pair_counts = weights.sum_dim_intlist(1, false, None);
        let losses =
            -(log_probs.diagonal(offset, 1, 2) * weights).sum_dim_intlist(1, false, None) / pair_counts.clamp_min(1.0);
        if offset == 0 {
            losses
        } else {
            losses.masked_fill(&is_synchronised.logical_or(&pair_counts.eq(0.0)), f64::INFINITY)
        }
    };
    let losses: Vec<_> = (-MAX_OFFSET_FRAMES..=MAX_OFFSET_FRAMES).map(compute_sample_losses).collect();
    (Tensor::stack(&losses, 0).amin(0, false) * has_audio.mean_dim(1, false, None)).mean(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_is_tolerated_only_in_an_unsynchronised_sample() {
        let targets = Tensor::eye_m(40, AUDIO_FEATURE_COUNT as i64, tch::kind::FLOAT_CPU).unsqueeze(0);
        let compute_loss = |offset, targets: &Tensor, is_synchronised| {
            compute_audio_loss(&targets.roll(offset, 1), targets, &[is_synchronised]).double_value(&[])
        };
        assert!(compute_loss(0, &targets, true) < 0.01 && compute_loss(3, &targets, false) < 0.01);
        assert!(compute_loss(3, &targets, true) > 9.0 && compute_loss(6, &targets, false) > 9.0);
        assert_eq!(compute_loss(0, &targets.zeros_like(), false), 0.0);
    }
}
