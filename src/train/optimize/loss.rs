//! CTC loss restricted to the alignments that agree with the word timings, and the attention decoder's loss.
//!
//! On small datasets, unconstrained CTC never learns the short words. Here a word must be emitted throughout its
//! frame range, within its tolerance, which also trains the network to locate word boundaries.

use std::ops::Range;

use tch::{Kind, Reduction, Tensor};

use crate::decode::{BLANK, UNKNOWN};
use crate::nets::{ForwardContext, TransformerDecoder};
use crate::train::data::Label;

const MASKED_LOG_PROB: f32 = -1000.0;

/// One token of a label, with an equal part of the label's frames.
struct Target {
    token: usize,
    frames: Range<f32>,
    /// Wider for the tokens of a multi-token word, because their true durations are unequal.
    tolerance: f32,
}

/// Returns the mean loss per frame, for `log_probs` of shape `[batch, frames, tokens]`.
pub fn compute_constrained_ctc_loss(log_probs: &Tensor, batch_labels: &[Vec<Label>], label_smoothing: f64) -> Tensor {
    let (frame_count, token_count) = (log_probs.size()[1], log_probs.size()[2]);
    let labels: Vec<_> = batch_labels.iter().map(|sample| create_targets(sample, frame_count as f32)).collect();
    let mask: Vec<f32> = labels
        .iter()
        .flat_map(|labels| create_emission_mask(labels, frame_count as usize, token_count as usize))
        .collect();
    let masked = log_probs + Tensor::from_slice(&mask).view_as(log_probs).to_device(log_probs.device());
    let targets: Vec<i64> = labels.iter().flatten().map(|label| label.token as i64).collect();
    let lengths: Vec<i64> = labels.iter().map(|labels| labels.len() as i64).collect();
    let targets = Tensor::from_slice(&targets).to_device(log_probs.device());
    let ctc = Tensor::ctc_loss(
        &masked.transpose(0, 1),
        &targets,
        vec![frame_count; batch_labels.len()],
        lengths,
        BLANK as i64,
        Reduction::None,
        true,
    );
    // libtorch's CTC gradient has an extra term that cancels only if a log-softmax directly precedes the loss. The
    // mask is applied in between, so subtracting `mass - mass.detach()` cancels the term instead.
    let mass = masked.exp().sum_dim_intlist([1, 2].as_slice(), false, Kind::Float);
    let is_feasible = ctc.gt(0.0).logical_and(&ctc.lt(f64::from(-MASKED_LOG_PROB)));
    let ctc = ((ctc - (&mass - mass.detach())) * is_feasible).sum(Kind::Float)
        / (frame_count as f64 * batch_labels.len() as f64);
    ctc * (1.0 - label_smoothing) - log_probs.mean(Kind::Float) * label_smoothing
}

/// Returns the attention decoder's cross-entropy on the scale of the CTC loss: summed over tokens, per frame.
pub fn compute_decoder_loss(
    decoder: &TransformerDecoder,
    encoded: &Tensor,
    batch_labels: &[Vec<Label>],
    end_token: usize,
    context: &ForwardContext,
    label_smoothing: f64,
) -> Tensor {
    const PADDING: i64 = -1;
    let frame_count = encoded.size()[1] as f32;
    let create_sequence = |labels: &Vec<Label>| {
        let tokens = create_targets(labels, frame_count).into_iter().map(|target| target.token);
        Tensor::from_slice(
            &std::iter::once(end_token).chain(tokens).chain([end_token]).map(|token| token as i64).collect::<Vec<_>>(),
        )
    };
    let sequences = Tensor::pad_sequence(
        &batch_labels.iter().map(create_sequence).collect::<Vec<_>>(),
        true,
        PADDING as f64,
        "right",
    );
    let log_probs =
        decoder.create_state(encoded).forward(&sequences.slice(1, 0, -1, 1).clamp_min(0), context).flatten(0, 1);
    let targets = sequences.slice(1, 1, None, 1).flatten(0, 1).to_device(log_probs.device());
    log_probs.cross_entropy_loss::<Tensor>(&targets, None, Reduction::Sum, PADDING, label_smoothing)
        / (f64::from(frame_count) * batch_labels.len() as f64)
}

/// Expands `labels` to the token targets that start within a sample of `frame_count` frames.
fn create_targets(labels: &[Label], frame_count: f32) -> Vec<Target> {
    let mut targets: Vec<Target> = Vec::new();
    for Label { tokens, frames, tolerance } in labels {
        let frames_per_token = (frames.end - frames.start) / tokens.len() as f32;
        let tolerance = if tokens.len() > 1 { tolerance + frames_per_token } else { *tolerance };
        for (index, &token) in tokens.iter().enumerate() {
            let start = frames.start + frames_per_token * index as f32;
            let frames = start..start + frames_per_token;
            match targets.last_mut() {
                _ if frames.start >= frame_count - 1.0 => {}
                // Consecutive unknown words merge into one target, because their boundaries are not observable.
                Some(last) if last.token == UNKNOWN && token == UNKNOWN && frames.start < last.frames.end + 2.0 => {
                    last.frames.end = frames.end;
                }
                _ => targets.push(Target { token, frames, tolerance }),
            }
        }
    }
    targets
}

/// Returns an additive `[frames, tokens]` mask: 0 where a token may be emitted, `MASKED_LOG_PROB` elsewhere.
fn create_emission_mask(targets: &[Target], frame_count: usize, token_count: usize) -> Vec<f32> {
    let mut mask = vec![MASKED_LOG_PROB; frame_count * token_count];
    mask.iter_mut().step_by(token_count).for_each(|blank| *blank = 0.0);
    let to_frame_range = |start: f32, end: f32| start.round() as usize..(end.round() as usize).min(frame_count);
    // Adjacent tokens have no blank between them, unless they are equal and CTC requires one.
    let are_adjacent = |a: &Target, b: &Target| a.token != b.token && b.frames.start < a.frames.end + 1.0;
    for (index, target) in targets.iter().enumerate() {
        let (start, end) = (target.frames.start, target.frames.end);
        to_frame_range(start - target.tolerance, end + target.tolerance)
            .for_each(|frame| mask[frame * token_count + target.token] = 0.0);

        let start_tolerance =
            if index > 0 && are_adjacent(&targets[index - 1], target) { 0.0 } else { target.tolerance };
        let end_tolerance =
            if targets.get(index + 1).is_some_and(|next| are_adjacent(target, next)) { 0.0 } else { target.tolerance };
        to_frame_range(start + start_tolerance, end - end_tolerance)
            .for_each(|frame| mask[frame * token_count + BLANK] = MASKED_LOG_PROB);
    }
    mask
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::to_floats;

    fn create_labels() -> [Vec<Label>; 1] {
        let create_label = |token, frames| Label::new(vec![token], frames);
        [vec![create_label(2, 2.0..6.0), create_label(3, 6.0..10.0)]]
    }

    fn compute_path_loss(path: [i64; 12]) -> f64 {
        let logits = Tensor::from_slice(&path).one_hot(4).to_kind(Kind::Float) * 12.0;
        compute_constrained_ctc_loss(&logits.unsqueeze(0).log_softmax(2, Kind::Float), &create_labels(), 0.0)
            .double_value(&[])
    }

    #[test]
    fn mistimed_tokens_increase_the_loss() {
        assert!(compute_path_loss([0, 0, 2, 2, 2, 2, 3, 3, 3, 3, 0, 0]) < 0.01);
        assert!(compute_path_loss([0, 2, 2, 2, 2, 2, 2, 3, 3, 0, 0, 0]) < 0.01);
        assert!(compute_path_loss([2, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]) > 5.0);
    }

    #[test]
    fn gradient_matches_finite_differences() {
        let compute_loss =
            |logits: &Tensor| compute_constrained_ctc_loss(&logits.log_softmax(2, Kind::Float), &create_labels(), 0.1);
        let logits = (Tensor::arange(48, tch::kind::FLOAT_CPU) * 1.7).sin().view([1, 12, 4]).set_requires_grad(true);
        compute_loss(&logits).backward();
        for (index, analytic) in to_floats(&logits.grad()).into_iter().enumerate() {
            let perturbation = Tensor::from(index as i64).one_hot(48).view([1, 12, 4]) * 0.01;
            let numerical = (compute_loss(&(&logits + &perturbation)) - compute_loss(&(&logits - &perturbation)))
                .double_value(&[])
                / 0.02;
            assert!((numerical - f64::from(analytic)).abs() < 1e-3, "{index}: {numerical} differs from {analytic}");
        }
    }
}
