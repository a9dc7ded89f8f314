//! The interface that every kind of lip network implements.

use std::any::Any;

use anyhow::Result;

use super::back_end::{BackEnd, InputWindow};
use super::feature_extractor::FeatureKind;
use super::front_end::FrontEnd;
use super::layer::Layer;
use super::parameters::Parameters;
use crate::decode::DecodingConfig;
use crate::runtime::Compute;
use crate::tokenizer::TokenType;
use crate::types::CropSpec;

/// How a network processes a stream of unbounded length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StreamingMode {
    /// Each frame is computed once, and its output depends on `look_ahead_frames` future frames.
    Incremental { look_ahead_frames: usize },
    /// A frame's output depends on the whole input, so the stream is cut into segments.
    Segmented,
}

/// The hyperparameters of one kind of network. The defaults describe a CTC network with one grey crop.
pub trait NetworkConfig: Any {
    /// Checks that the hyperparameters are in range and compatible with `crops`, which is not empty.
    fn validate(&self, crops: &[CropSpec]) -> Result<()>;

    /// Checks that the network's output can be decoded with `token_type` and `decoding`.
    fn validate_decoding(&self, _token_type: TokenType, _decoding: &DecodingConfig) -> Result<()> {
        Ok(())
    }

    /// Whether the input may be several crops, or a colour crop.
    fn supports_any_crops(&self) -> bool {
        false
    }

    /// Returns the conversion of crops to front-end input.
    fn get_feature_kind(&self) -> FeatureKind;

    fn get_streaming_mode(&self) -> StreamingMode;

    /// Returns the input window, if it has a fixed length.
    fn get_input_window(&self) -> Option<InputWindow> {
        None
    }

    /// Returns the number of token ids after those of the vocabulary.
    fn get_trailing_token_count(&self) -> usize {
        0
    }

    /// Returns the precision and kernels for inference on the device of `compute`.
    fn select_precision(&self, compute: Compute) -> Compute {
        compute.with_inference_dtype()
    }

    /// Whether training can be initialised with the weights of `source`, although it differs from `self`.
    fn is_extension_of(&self, _source: &dyn NetworkConfig) -> bool {
        false
    }

    fn load_front_end(&self, crop: &CropSpec, parameters: &mut Parameters) -> Result<Box<dyn FrontEnd>>;

    /// Loads the back end, for the concatenated features of `crop_count` front ends.
    fn load_back_end(
        &self,
        crop_count: usize,
        token_count: usize,
        parameters: &mut Parameters,
    ) -> Result<Box<dyn BackEnd>>;

    /// Loads the auxiliary output layer that training applies to the features of `crop`, if any.
    fn load_branch_output(
        &self,
        _crop: &CropSpec,
        _token_count: usize,
        _parameters: &mut Parameters,
    ) -> Result<Option<Layer>> {
        Ok(None)
    }
}
