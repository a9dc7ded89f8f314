//! Occlusion saliency: a black patch slides over each crop, at one position for the whole clip, and the drop in
//! probability of each frame's most likely token is measured.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::ParallelProgressIterator;
use rayon::prelude::*;
use tch::Tensor;

use crate::nets::{ForwardContext, Frames};
use crate::progress_bar;
use crate::reader::Engine;
use crate::runtime::{default_to_one_thread, to_floats};
use crate::train::data::ClipCrops;
use crate::types::CropSpec;

const PATCH_SIZE: usize = 8;
const STRIDE: usize = 4;
/// The number of input values per forward pass. A larger batch would exceed the CPU cache.
const MAX_BATCH_VALUES: usize = 4 << 20;

/// The saliency maps of a clip.
pub struct Saliency {
    pub crops: Vec<CropSpec>,
    pub frames: Vec<FrameSaliency>,
}

/// The saliency maps of one frame.
pub struct FrameSaliency {
    pub time: Duration,
    /// The label of the most likely token.
    pub token: String,
    /// For each crop: its pixels, and per pixel the relative drop in the token's probability, averaged over the
    /// patches that cover the pixel.
    pub maps: Vec<(Vec<u8>, Vec<f32>)>,
}

/// Computes the saliency of every crop in every frame of `clip`. Fails if no frame has a mouth.
pub fn compute_occlusion_saliency(engine: &Engine, clip: &ClipCrops) -> Result<Saliency> {
    ensure!(clip.timeline.face_ids.iter().any(Option::is_some), "no mouth was detected in the video");
    let metadata = &engine.metadata;
    let compute_occluded_features = |crop_index: usize, corners: &[[usize; 2]]| {
        let spec = metadata.crops[crop_index];
        let occlude_clip = |&corner: &[usize; 2]| {
            let mut extractor = metadata.architecture.create_feature_extractor(spec);
            for frame in 0..clip.frame_count() {
                let mut pixels = clip.sequences[crop_index].get_centre_crop(frame, spec.size);
                for index in get_patch_indices(corner, spec.size) {
                    pixels[index * spec.get_channel_count()..][..spec.get_channel_count()].fill(0);
                }
                extractor.push_bytes(&pixels);
            }
            extractor.take_features(engine.compute)
        };
        let inputs: Option<Vec<_>> = corners.iter().map(occlude_clip).collect();
        engine.network.forward_front_end(
            crop_index,
            inputs.map(|inputs| Tensor::cat(&inputs, 0)),
            &mut ForwardContext::for_full_sequence(0.0),
        )
    };
    let compute_log_probs = |features: Vec<Frames>| {
        Some(engine.network.forward_back_end(features, &mut ForwardContext::for_full_sequence(0.0))?.log_probs)
    };

    // The other crops' features do not change, so they are computed once.
    let unoccluded: Option<Vec<_>> =
        (0..metadata.crops.len()).map(|crop_index| clip.compute_features(engine, crop_index)).collect();
    let unoccluded = unoccluded.context("the video has no frames")?;
    let (best_scores, best_tokens) = compute_log_probs(unoccluded.iter().map(|x| Some(x.shallow_clone())).collect())
        .context("the network returned no frames")?
        .max_dim(2, true);
    let mut frames: Vec<_> = (0..)
        .zip(to_floats(&best_tokens))
        .map(|(frame, token)| FrameSaliency {
            time: clip.timeline.start + metadata.get_frame_duration() * frame,
            token: metadata.get_token_label(token as usize),
            maps: Vec::new(),
        })
        .collect();

    for (crop_index, spec) in metadata.crops.iter().enumerate() {
        let offsets = || (0..spec.size - PATCH_SIZE).step_by(STRIDE).chain([spec.size - PATCH_SIZE]);
        let corners: Vec<_> = offsets().flat_map(|y| offsets().map(move |x| [x, y])).collect();
        // `Tensor` is `Send` but not `Sync`, so each batch gets its own shallow clones.
        let clone_handles =
            |tensors: &[&Tensor]| tensors.iter().map(|tensor| tensor.shallow_clone()).collect::<Vec<_>>();
        let batches = corners.chunks((MAX_BATCH_VALUES / (clip.frame_count() * spec.get_byte_count())).max(1));
        let batches: Vec<_> = batches
            .map(|batch| {
                (
                    batch,
                    clone_handles(&unoccluded.iter().collect::<Vec<_>>()),
                    clone_handles(&[&best_scores, &best_tokens]),
                )
            })
            .collect();
        let compute_drops = |(batch, unoccluded, best): (&[_], Vec<Tensor>, Vec<Tensor>)| {
            default_to_one_thread();
            let expand_to_batch = |x: &Tensor| x.expand([batch.len() as i64, -1, -1], false);
            let mut branch_features: Vec<_> = unoccluded.iter().map(|x| Some(expand_to_batch(x))).collect();
            branch_features[crop_index] = compute_occluded_features(crop_index, batch);
            let scores = compute_log_probs(branch_features).context("the network returned no frames")?.gather(
                2,
                &expand_to_batch(&best[1]),
                false,
            );
            Ok(to_floats(&(-(scores - &best[0]).expm1())))
        };
        let bar = progress_bar("Occluding", batches.len()).with_message(format!("{},", spec.region));
        let drops = batches.into_par_iter().progress_with(bar).map(compute_drops).collect::<Result<Vec<_>>>()?.concat();
        for (frame, frame_saliency) in frames.iter_mut().enumerate() {
            let mut sums = vec![(0.0, 0.0); spec.size * spec.size];
            for (&corner, drops) in corners.iter().zip(drops.chunks_exact(clip.frame_count())) {
                get_patch_indices(corner, spec.size)
                    .for_each(|index| sums[index] = (sums[index].0 + drops[frame], sums[index].1 + 1.0));
            }
            let map = sums.into_iter().map(|(sum, count)| sum / count).collect();
            frame_saliency.maps.push((clip.sequences[crop_index].get_centre_crop(frame, spec.size), map));
        }
    }
    Ok(Saliency { crops: metadata.crops.clone(), frames })
}

/// Returns the pixel indices of the patch at `[left, top]` in a crop of `size` × `size` pixels.
fn get_patch_indices([left, top]: [usize; 2], size: usize) -> impl Iterator<Item = usize> {
    (top..top + PATCH_SIZE).flat_map(move |y| y * size + left..y * size + left + PATCH_SIZE)
}
