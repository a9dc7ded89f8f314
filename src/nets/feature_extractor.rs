//! Causal conversion of a stream of crops into front-end input.

use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::optical_flow::compute_optical_flow;
use crate::runtime::{Compute, standardise};
use crate::types::CropSpec;

/// The time constant of the exponential running mean, in frames.
const RUNNING_MEAN_FRAMES: f32 = 16.0;

/// The motion features of the compact network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CompactInput {
    /// The last two frame differences.
    #[default]
    Changes,
    /// Like `Changes`, but optical flow replaces half of the channels of the older difference.
    Flow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FeatureKind {
    /// Four planes per frame: the standardised crop, its difference from the running mean (which removes
    /// much of the speaker's identity), and the last two frame differences. Space-to-depth makes each 2x2
    /// block of pixels one position with 16 channels, because convolutions with few channels are slow.
    TemporalDifferences(CompactInput),
    /// The standardised crop minus the given fraction of its running mean.
    MeanSubtracted(f32),
    /// Grey levels normalised with the fixed mean and standard deviation of LRW.
    NormalisedGrey,
}

/// Computes and buffers the network input for one stream of one crop.
pub struct FeatureExtractor {
    kind: FeatureKind,
    crop: CropSpec,
    mean_frame_count: f32,
    running_mean: Vec<f32>,
    previous_crop: Vec<f32>,
    previous_difference: Vec<f32>,
    /// The gain on the motion features, which training varies as augmentation.
    pub(crate) motion_gain: f32,
    pending_features: Vec<f32>,
}

impl FeatureExtractor {
    pub(super) const DIFFERENCE_CHANNELS: usize = 16;

    pub(super) fn new(kind: FeatureKind, crop: CropSpec) -> Self {
        Self {
            kind,
            crop,
            mean_frame_count: 0.0,
            running_mean: Vec::new(),
            previous_crop: Vec::new(),
            previous_difference: Vec::new(),
            motion_gain: 1.0,
            pending_features: Vec::new(),
        }
    }

    /// Buffers the features of the next `crop`, whose pixel values are in 0..=255.
    pub fn push(&mut self, mut crop: Vec<f32>) {
        match self.kind {
            FeatureKind::NormalisedGrey => {
                self.pending_features.extend(crop.iter().map(|level| (level / 255.0 - 0.421) / 0.165))
            }
            FeatureKind::TemporalDifferences(input) => {
                self.update_running_mean(&mut crop);
                self.push_differences(crop, input);
            }
            FeatureKind::MeanSubtracted(centring) => {
                self.update_running_mean(&mut crop);
                // Subtracting the mean reduces the amplitude; this gain approximately restores it.
                let gain = 1.0 + 3.0 * centring;
                self.pending_features
                    .extend(crop.iter().zip(&self.running_mean).map(|(value, mean)| gain * (value - centring * mean)));
            }
        }
    }

    /// Like [`push`](Self::push), for 8-bit pixels.
    pub fn push_bytes(&mut self, crop: &[u8]) {
        self.push(crop.iter().map(|&level| level.into()).collect());
    }

    /// Standardises `crop` in place, and updates the running mean with it.
    fn update_running_mean(&mut self, crop: &mut [f32]) {
        standardise(crop);
        if self.mean_frame_count == 0.0 {
            (self.running_mean, self.previous_crop, self.previous_difference) =
                (crop.to_vec(), crop.to_vec(), vec![0.0; crop.len()]);
        }
        self.mean_frame_count = (self.mean_frame_count + 1.0).min(RUNNING_MEAN_FRAMES);
        let weight = self.mean_frame_count.recip();
        self.running_mean.iter_mut().zip(crop).for_each(|(mean, value)| *mean += (*value - *mean) * weight);
    }

    fn push_differences(&mut self, crop: Vec<f32>, input: CompactInput) {
        let (side, start) = (self.crop.size, self.pending_features.len());
        self.pending_features.resize(start + 4 * crop.len(), 0.0);
        let (pixels, _) = self.pending_features[start..].as_chunks_mut::<4>();
        for y in 0..side {
            for x in 0..side {
                let index = y * side + x;
                let (value, difference) =
                    (crop[index], 3.0 * self.motion_gain * (crop[index] - self.previous_crop[index]));
                let previous_difference = std::mem::replace(&mut self.previous_difference[index], difference);
                let block = y / 2 * (side / 2) + x / 2;
                pixels[block * 4 + y % 2 * 2 + x % 2] = [
                    0.5 * value,
                    2.0 * self.motion_gain * (value - self.running_mean[index]),
                    difference,
                    previous_difference,
                ];
            }
        }
        if input == CompactInput::Flow {
            for (block, displacement) in
                pixels.as_chunks_mut::<4>().0.iter_mut().zip(compute_optical_flow(&self.previous_crop, &crop, side))
            {
                [block[0][3], block[3][3]] = displacement.map(|pixels| 3.0 * pixels);
            }
        }
        self.previous_crop = crop;
    }

    /// Returns the features buffered since the last call, as `[1, frames, height, width, channels]`.
    pub fn take_features(&mut self, compute: Compute) -> Option<Tensor> {
        let (side, channels) = match self.kind {
            FeatureKind::TemporalDifferences(_) => (self.crop.size / 2, Self::DIFFERENCE_CHANNELS),
            FeatureKind::MeanSubtracted(_) | FeatureKind::NormalisedGrey => {
                (self.crop.size, self.crop.get_channel_count())
            }
        };
        let shape = [1, -1, side as i64, side as i64, channels as i64];
        let frames = (!self.pending_features.is_empty())
            .then(|| compute.to_device(&Tensor::from_slice(&self.pending_features)).view(shape));
        self.pending_features.clear();
        frames
    }
}
