//! Lip-Face-Surrounding: a branch of three 3D convolutions for each region, as in the
//! thesis's Table 1. The branches' features are concatenated, and one linear layer follows.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::back_end::BackEnd;
use super::ctc_head::CtcHead;
use super::feature_extractor::FeatureKind;
use super::forward_context::{ForwardContext, Frames};
use super::front_end::FrontEnd;
use super::layer::Layer;
use super::network_config::{NetworkConfig, StreamingMode};
use super::parameters::Parameters;
use crate::runtime::kernels::max_pool;
use crate::types::{CropSpec, validate_range};

/// Each convolution's spatial kernel size and padding. All have spatial stride 2 and span three frames.
const CONVOLUTIONS: [(i64, i64); 3] = [(6, 2), (6, 2), (3, 1)];
/// The sizes of the first two max pools. The last pool is global: 3x3 for a crop size of 120.
const POOL_SIZES: [i64; 2] = [2, 3];
/// The total spatial stride of the layers before the last convolution.
const DOWNSAMPLING_FACTOR: usize = 24;

/// The hyperparameters of Lip-Face-Surrounding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LfsConfig {
    pub channels: [i64; 3],
    /// The fraction of each pixel's running mean that is subtracted from the input.
    pub centring: f32,
}

impl NetworkConfig for LfsConfig {
    fn validate(&self, crops: &[CropSpec]) -> Result<()> {
        self.channels.iter().try_for_each(|&count| validate_range("architecture.channels", count, 1..=1024))?;
        validate_range("architecture.centring", self.centring, 0.0..=1.0)?;
        for (index, crop) in crops.iter().enumerate() {
            ensure!(
                crop.size.is_multiple_of(DOWNSAMPLING_FACTOR),
                "crops[{index}].size must be a multiple of {DOWNSAMPLING_FACTOR}, got {}",
                crop.size
            );
            let is_duplicate = crops[..index].iter().any(|other| other.region == crop.region);
            ensure!(!is_duplicate, "crops contains the region \"{}\" more than once", crop.region);
        }
        Ok(())
    }

    fn supports_any_crops(&self) -> bool {
        true
    }

    fn get_feature_kind(&self) -> FeatureKind {
        FeatureKind::MeanSubtracted(self.centring)
    }

    fn get_streaming_mode(&self) -> StreamingMode {
        StreamingMode::Incremental { look_ahead_frames: CONVOLUTIONS.len() }
    }

    fn load_front_end(&self, crop: &CropSpec, parameters: &mut Parameters) -> Result<Box<dyn FrontEnd>> {
        Ok(Box::new(Branch::load(self, crop, parameters)?))
    }

    fn load_back_end(
        &self,
        crop_count: usize,
        token_count: usize,
        parameters: &mut Parameters,
    ) -> Result<Box<dyn BackEnd>> {
        Ok(Box::new(CtcHead::load(&[], self.channels[2] * crop_count as i64, token_count, parameters)?))
    }

    fn load_branch_output(
        &self,
        crop: &CropSpec,
        token_count: usize,
        parameters: &mut Parameters,
    ) -> Result<Option<Layer>> {
        parameters.load_training_layer(&format!("{}.output", crop.region), &[token_count as i64, self.channels[2]])
    }
}

struct Branch(Vec<Layer>);

impl Branch {
    fn load(config: &LfsConfig, crop: &CropSpec, parameters: &mut Parameters) -> Result<Self> {
        let mut input_channels = crop.get_channel_count() as i64;
        let mut layers = Vec::new();
        for (index, (output_channels, (kernel_size, _))) in config.channels.into_iter().zip(CONVOLUTIONS).enumerate() {
            layers.push(parameters.load_layer(
                &format!("{}.{index}", crop.region),
                &[output_channels, input_channels, 3, kernel_size, kernel_size],
            )?);
            input_channels = output_channels;
        }
        Ok(Self(layers))
    }

    /// Calls `hook` with the `[streams * frames, C, H, W]` output of every convolution and pool.
    fn forward_with_hook(
        &self,
        mut x: Frames,
        context: &mut ForwardContext,
        mut hook: impl FnMut(&tch::Tensor),
    ) -> Frames {
        for (index, (layer, (_, padding))) in self.0.iter().zip(CONVOLUTIONS).enumerate() {
            x = context.add_temporal_context(x, 1, 1).map(|frames| {
                let maps = layer.convolve_3d(&frames, 2, padding);
                let pool_size = POOL_SIZES.get(index).map_or(maps.size()[2], |&side| side);
                // ReLU commutes with max pooling, and is cheaper after it.
                let pooled = max_pool(&maps, pool_size, pool_size, 0).relu_();
                [&maps, &pooled].into_iter().for_each(&mut hook);
                pooled.permute([0, 2, 3, 1]).unflatten(0, [frames.size()[0], -1])
            });
        }
        x.map(|x| x.flatten(2, -1))
    }
}

impl FrontEnd for Branch {
    fn forward(&self, x: Frames, context: &mut ForwardContext) -> Frames {
        self.forward_with_hook(x, context, |_| ())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Compute;

    #[derive(Deserialize)]
    struct Recipe {
        crops: Vec<CropSpec>,
        architecture: toml::Table,
    }

    #[test]
    fn bundled_recipe_has_the_layer_shapes_of_table_1() {
        let mut recipe: Recipe = toml::from_str(include_str!("../../models/grid-lfs.toml")).unwrap();
        assert_eq!(recipe.architecture.remove("kind"), Some("lfs".into()));
        let config: &LfsConfig = &recipe.architecture.try_into().unwrap();
        assert_eq!(recipe.crops.len(), 3);
        for crop in &recipe.crops {
            let branch = Branch::load(config, crop, &mut Parameters::for_training(None, Compute::EXACT)).unwrap();
            let clip = tch::Tensor::zeros([1, 75, crop.size as i64, crop.size as i64, 3], tch::kind::FLOAT_CPU);
            let mut shapes = Vec::new();
            let features =
                branch.forward_with_hook(Some(clip), &mut ForwardContext::for_full_sequence(0.0), |output| {
                    shapes.push(output.size())
                });
            let expected = [(32, 60), (32, 30), (64, 15), (64, 5), (96, 3), (96, 1)];
            assert_eq!(shapes, expected.map(|(channels, side)| [75, channels, side, side]));
            assert_eq!(features.unwrap().size(), [1, 75, 96]);
        }
    }
}
