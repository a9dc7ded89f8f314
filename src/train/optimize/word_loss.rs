//! The word classification loss. Windows are extracted from training samples, and each is labelled with the word at
//! its centre frame.
//!
//! The front end runs once per sample, independent of the number of windows.

use std::ops::Range;

use anyhow::{Context, Result};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_pcg::Pcg64;
use tch::{Reduction, Tensor};

use crate::decode::{BLANK, FIRST_TEXT_TOKEN};
use crate::nets::{ForwardContext, Network, NetworkOutput, WindowClassifier};
use crate::train::augment::{apply_time_mask_and_mixup, sample_signed_uniform};
use crate::train::config::WindowsConfig;
use crate::train::data::{Label, compute_word_boundaries, create_frame_mask};
use crate::train::recipe::Recipe;

/// The target of a frame that is excluded from the loss.
const IGNORE_INDEX: i64 = -1;

fn find_label_at(labels: &[Label], frame: usize) -> Option<&Label> {
    labels.iter().find(|label| label.frames.contains(&(frame as f32 + 0.5)))
}

/// Samples the centre frames of one sample's windows, each with the label at that frame.
fn sample_window_centres<'a>(
    labels: &'a [Label],
    frame_count: usize,
    config: &WindowsConfig,
    rng: &mut Pcg64,
) -> Vec<(usize, Option<&'a Label>)> {
    let is_word = |label: &Label| label.tokens[0] >= FIRST_TEXT_TOKEN;
    let non_word_frames: Vec<_> =
        (0..frame_count).filter(|&frame| !find_label_at(labels, frame).is_some_and(is_word)).collect();
    let mut words: Vec<_> = labels.iter().filter(|label| is_word(label)).collect();
    words.shuffle(rng);
    let mut words = words.into_iter().cycle();
    let sample_centre = |_| {
        let selects_word = non_word_frames.is_empty() || !rng.random_bool(config.no_word);
        if let Some(word) = selects_word.then(|| words.next()).flatten() {
            let Range { start, end } = word.frames;
            let centre = start.midpoint(end) + sample_signed_uniform(rng) * config.jitter * (end - start) / 2.0;
            return ((centre as usize).min(frame_count - 1), Some(word));
        }
        let centre = non_word_frames.choose(rng).copied().unwrap_or_default();
        (centre, find_label_at(labels, centre))
    };
    (0..config.per_row).map(sample_centre).collect()
}

/// One window of a batch. Its ranges are relative to the window's first frame.
struct Window {
    sample_index: usize,
    centre: usize,
    token: usize,
    word_frames: Range<usize>,
    /// The frames that remain after variable-length truncation.
    visible_frames: Range<usize>,
}

fn get_token(label: Option<&Label>) -> usize {
    label.map_or(BLANK, |label| label.tokens[0])
}

fn sample_windows(batch_labels: &[Vec<Label>], recipe: &Recipe, window_length: usize, rng: &mut Pcg64) -> Vec<Window> {
    let mut windows = Vec::new();
    for (sample_index, labels) in batch_labels.iter().enumerate() {
        for (centre, label) in sample_window_centres(labels, recipe.training.row_frames, &recipe.windows, rng) {
            let word_frames =
                label.map_or(0..window_length, |label| compute_word_boundaries(&label.frames, centre, window_length));
            let truncated = rng.random_range(0..=word_frames.start)..rng.random_range(word_frames.end..=window_length);
            let visible_frames =
                if rng.random_bool(recipe.windows.variable_length) { truncated } else { 0..window_length };
            windows.push(Window { sample_index, centre, token: get_token(label), word_frames, visible_frames });
        }
    }
    windows
}

/// Returns the mean loss per window, for `input` of shape `[batch, frames, ...]`.
pub fn compute_word_loss(
    network: &Network,
    head: &dyn WindowClassifier,
    mut input: Tensor,
    batch_labels: &[Vec<Label>],
    recipe: &Recipe,
    rng: &mut Pcg64,
) -> Result<Tensor> {
    let (input_window, config) = (head.get_input_window(), &recipe.windows);
    let (window_length, device) = (input_window.frame_count, input.device());
    let mixup_weight = apply_time_mask_and_mixup(&mut input, config, rng);
    let windows = sample_windows(batch_labels, recipe, window_length, rng);
    let gather_indices = |get_index: &dyn Fn(&Window) -> usize| {
        Tensor::from_slice(&windows.iter().map(|window| get_index(window) as i64).collect::<Vec<_>>()).to_device(device)
    };
    let create_mask = |get_range: fn(&Window) -> &Range<usize>| {
        create_frame_mask(&windows.iter().map(get_range).cloned().collect::<Vec<_>>(), window_length).to_device(device)
    };
    let (visible_mask, word_mask) =
        (create_mask(|window| &window.visible_frames), create_mask(|window| &window.word_frames));

    let mut context = ForwardContext::for_full_sequence(recipe.training.dropout);
    let features = network.forward_front_end(0, Some(input), &mut context);
    let indices = [Some(gather_indices(&|window| window.sample_index)), Some(gather_indices(&|window| window.centre))];
    let features = head.unfold_windows(features, &mut context).context("the sample has no frames")?.index(&indices);
    let x = head.encode_windows(&(&features * visible_mask.unsqueeze(2).type_as(&features)), &context);
    let NetworkOutput { log_probs, attention } =
        head.classify(&x, Some(if input_window.needs_word_boundaries { &word_mask } else { &visible_mask }));

    let compute_cross_entropy = |logits: &Tensor, targets: &Tensor| {
        logits.cross_entropy_loss::<Tensor>(
            targets,
            None,
            Reduction::Mean,
            IGNORE_INDEX,
            recipe.training.label_smoothing,
        )
    };
    let targets = gather_indices(&|window| window.token);
    let mixup_targets = gather_indices(&|window| {
        get_token(find_label_at(&batch_labels[(window.sample_index + 1) % batch_labels.len()], window.centre))
    });
    let mut loss = compute_cross_entropy(&log_probs, &mixup_targets)
        .lerp(&compute_cross_entropy(&log_probs, &targets), mixup_weight);
    if let Some(logits) = head.compute_frame_logits(&x).filter(|_| config.frame_loss > 0.0) {
        let get_frame_target = |window: &Window, offset: usize| {
            let frame = (window.centre + offset).checked_sub(window_length / 2);
            let frame =
                frame.filter(|&frame| frame < recipe.training.row_frames && window.visible_frames.contains(&offset));
            frame.map_or(IGNORE_INDEX, |frame| {
                get_token(find_label_at(&batch_labels[window.sample_index], frame)) as i64
            })
        };
        let frame_targets: Vec<_> = windows
            .iter()
            .flat_map(|window| (0..window_length).map(move |offset| get_frame_target(window, offset)))
            .collect();
        loss += compute_cross_entropy(&logits.flatten(0, 1), &Tensor::from_slice(&frame_targets).to_device(device))
            * config.frame_loss;
    }
    if let Some(attention) = attention.filter(|_| config.attention_loss > 0.0) {
        let target_distribution =
            &word_mask / word_mask.sum_dim_intlist(1, true, None) * targets.ge(FIRST_TEXT_TOKEN as i64).unsqueeze(1);
        let negative_log_attention = -(attention.mean_dim(1, false, None) + 1e-6).log();
        loss +=
            (target_distribution * negative_log_attention).sum(None) * (config.attention_loss / windows.len() as f64);
    }
    Ok(loss)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_are_labelled_by_their_centre_frame_and_cover_every_word() {
        let create_label = |token, frames| Label::new(vec![token], frames);
        let labels = [
            create_label(2, 10.0..13.0),
            create_label(3, 13.0..25.0),
            create_label(crate::decode::UNKNOWN, 40.0..50.0),
        ];
        let config = WindowsConfig { per_row: 1000, jitter: 1.0, ..Default::default() };
        let mut centres = vec![std::collections::BTreeSet::new(); 4];
        for (centre, label) in sample_window_centres(&labels, 60, &config, &mut Pcg64::new(1, 0)) {
            centres[label.map_or(BLANK, |label| label.tokens[0])].insert(centre);
        }
        assert!(
            centres[BLANK].iter().all(|&centre| find_label_at(&labels, centre).is_none()) && centres[BLANK].len() > 25
        );
        assert_eq!(centres[1..], [40..50, 10..13, 13..25].map(Iterator::collect));
        assert_eq!(
            [compute_word_boundaries(&(10.0..13.0), 10, 29), compute_word_boundaries(&(0.0..99.0), 50, 29)],
            [14..17, 0..29]
        );
    }
}
