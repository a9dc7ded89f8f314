//! Refines estimated word timings by CTC forced alignment with the network that is being trained.

use anyhow::{Context, Result};
use rayon::prelude::*;

use crate::decode::{BLANK, Emissions, UNKNOWN};
use crate::nets::ForwardContext;
use crate::reader::Engine;
use crate::runtime::{default_to_one_thread, to_floats};
use crate::train::data::{Example, Label};

/// The boundary tolerance after forced alignment.
const ALIGNED_TOLERANCE_FRAMES: f32 = 1.5;
/// The weight of the log token prior that is subtracted from the emissions. Without it, frequent words expand with
/// every realignment until they absorb their neighbours' frames.
const PRIOR_WEIGHT: f32 = 0.7;
const PRIOR_EXAMPLE_COUNT: usize = 100;
/// A shorter gap between two words is closed at its midpoint.
const MIN_PAUSE_FRAMES: f32 = 4.0;

/// Whether to realign before the zero-based `epoch`: at logarithmically spaced epochs, except in the run's last
/// third.
pub fn is_realignment_due(epoch: usize, epoch_count: usize, is_pretrained: bool) -> bool {
    let get_round = |epoch: usize| (4.0 * (epoch as f32).ln()) as usize;
    if epoch == 0 {
        is_pretrained
    } else {
        epoch >= 2 && 3 * epoch <= 2 * epoch_count && get_round(epoch) > get_round(epoch - 1)
    }
}

/// Force-aligns the labels of each example with `needs_alignment` to the emissions of `engine`.
pub fn realign_examples(engine: &Engine, examples: &mut [Example]) -> Result<()> {
    let mut examples: Vec<_> = examples.iter_mut().filter(|example| example.needs_alignment).collect();
    let output_count = engine.metadata.output_count();
    let sample = examples.par_iter().step_by(examples.len().div_ceil(PRIOR_EXAMPLE_COUNT).max(1));
    let sums =
        sample.map(|example| Ok(to_floats(&compute_log_probs(engine, example)?.exp().sum_dim_intlist(0, false, None))));
    let sums: Vec<Vec<f32>> = sums.collect::<Result<_>>()?;
    let compute_log_count = |token: usize| (1.0 + sums.iter().map(|sums| sums[token]).sum::<f32>()).ln();
    let prior: Vec<_> = (0..output_count).map(compute_log_count).collect();
    examples.par_iter_mut().try_for_each(|example| {
        let mut values = to_floats(&compute_log_probs(engine, example)?);
        for frame in values.chunks_exact_mut(output_count) {
            frame[BLANK] = frame[BLANK].max(frame[UNKNOWN]);
            frame.iter_mut().zip(&prior).for_each(|(value, prior)| *value -= PRIOR_WEIGHT * prior);
        }
        align_labels(&mut example.labels, &Emissions { values, token_count: output_count });
        Ok(())
    })
}

/// Returns `[frames, tokens]`.
fn compute_log_probs(engine: &Engine, example: &Example) -> Result<tch::Tensor> {
    default_to_one_thread();
    let crops = example.crops.open()?;
    let features =
        (0..engine.metadata.crops.len()).map(|crop_index| crops.compute_features(engine, crop_index)).collect();
    Ok(engine
        .network
        .forward_back_end(features, &mut ForwardContext::for_full_sequence(0.0))
        .context("the clip has no frames")?
        .log_probs
        .squeeze_dim(0))
}

fn align_labels(labels: &mut [Label], emissions: &Emissions) {
    // To enforce a minimum duration of two frames, each token is aligned as two ids with equal emissions.
    let tokens: Vec<_> = labels.iter().flat_map(|label| label.tokens.iter().copied()).collect();
    let columns: Vec<_> = tokens.iter().flat_map(|&token| [token; 2]).collect();
    let doubled =
        emissions.iter_frames().flat_map(|frame| [&BLANK].into_iter().chain(&columns).map(|&token| frame[token]));
    let doubled = Emissions { values: doubled.collect(), token_count: columns.len() + 1 };
    let doubled_spans = doubled.align_tokens(&(1..=columns.len()).collect::<Vec<_>>());
    let merged_spans =
        doubled_spans.map(|doubled_spans| doubled_spans.chunks(2).map(|pair| pair[0].start..pair[1].end).collect());
    let Some(spans) = merged_spans.or_else(|| emissions.align_tokens(&tokens)) else { return };
    let mut first = 0;
    for label in labels.iter_mut() {
        let last = first + label.tokens.len() - 1;
        (label.frames, label.tolerance) = (spans[first].start as f32..spans[last].end as f32, ALIGNED_TOLERANCE_FRAMES);
        first = last + 1;
    }
    for next in 1..labels.len() {
        let (end, start) = (labels[next - 1].frames.end, labels[next].frames.start);
        if start - end < MIN_PAUSE_FRAMES {
            (labels[next - 1].frames.end, labels[next].frames.start) = (start.midpoint(end), start.midpoint(end));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_aligned_to_the_emissions() {
        let best_tokens = [0, 0, 2, 2, 2, 0, 0, 3, 3, 0, 0, 0, 0, 0, 2, 2, 0];
        let values =
            best_tokens.iter().flat_map(|&best| (0..4).map(move |token| if token == best { 0.0 } else { -5.0 }));
        let mut labels = [2, 3, 2].map(|token| Label::new(vec![token], 0.0..1.0));
        align_labels(&mut labels, &Emissions { values: values.collect(), token_count: 4 });
        assert_eq!(labels.map(|label| label.frames), [2.0..6.0, 6.0..9.0, 14.0..16.0]);
    }
}
