//! The crops that a model takes as input.

use anyhow::Result;
use serde::{Deserialize, Deserializer, Serialize};

use super::range::validate_range;

/// The crop on which mouth activity is measured for every model, so that one threshold applies to all.
pub const ACTIVITY_CROP: CropSpec = CropSpec { region: Region::Mouth, size: 48, span: 0.92 };

/// A square crop of one face region, rotated so that the eyes are level. Pixels are in row-major
/// order, with interleaved channels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CropSpec {
    /// The region of the face, which also determines the channel count.
    pub region: Region,
    /// The side in pixels.
    pub size: usize,
    /// The field of view, as a multiple of the region's size.
    #[serde(default = "get_default_span")]
    pub span: f32,
}

fn get_default_span() -> f32 {
    1.0
}

/// The part of a face that a crop covers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Region {
    /// Grey: a square centred on the mouth, one outer-eye distance wide.
    Mouth,
    /// RGB: the same square.
    ColourMouth,
    /// Grey: Auto-AVSR's mouth crop, with a separate pose that aligns the face with its mean face.
    AlignedMouth,
    /// RGB: the bounding box of the lip outline, stretched to a square.
    Lip,
    /// RGB: the bounding box of the jaw and the eyebrows, stretched to a square.
    Face,
    /// RGB: a square around head and shoulders.
    Surrounding,
}

impl CropSpec {
    /// Returns an error if `size` or `span` is outside its supported range.
    pub(crate) fn validate_ranges(&self) -> Result<()> {
        validate_range("crop.size", self.size, 8..=256)?;
        validate_range("crop.span", self.span, 0.2..=8.0)
    }

    /// Returns 1 for a grey region and 3 for an RGB region.
    pub fn get_channel_count(&self) -> usize {
        if matches!(self.region, Region::Mouth | Region::AlignedMouth) { 1 } else { 3 }
    }

    /// The length of one crop, at one byte per sample.
    pub fn get_byte_count(&self) -> usize {
        self.size * self.size * self.get_channel_count()
    }

    /// The same crop with `margin` more pixels on every side.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn with_margin(&self, margin: usize) -> Self {
        let size = self.size + 2 * margin;
        Self { size, span: self.span * size as f32 / self.size as f32, ..*self }
    }

    /// Splits the concatenated `crops` of one frame into one slice for each of `specs`.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn split_crops<'a>(specs: &[Self], mut crops: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        specs.iter().filter_map(move |spec| crops.split_off(..spec.get_byte_count()))
    }

    /// Deserialises a list of crops, or a single crop as a list of one.
    pub(crate) fn deserialize_one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Self>, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let list = if value.is_array() { value } else { vec![value].into() };
        serde_json::from_value(list).map_err(serde::de::Error::custom)
    }
}

impl std::fmt::Display for CropSpec {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let colour = if self.get_channel_count() == 1 { "grey" } else { "RGB" };
        write!(formatter, "{0}x{0} {colour} {1}, span {2}", self.size, self.region, self.span)
    }
}
