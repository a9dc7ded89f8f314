//! Extracts the crop that a [`CropSpec`] describes.

use glam::{Affine2, Vec2};

use super::{Picture, SamplingGrid, SimilarityTransform};
use crate::types::{CropSpec, Rect, Region};

/// The side and the centre of the square around head and shoulders, in outer-eye distances.
const SURROUNDING_SIDE: f32 = 3.6;
const SURROUNDING_CENTRE: Vec2 = Vec2::new(0.0, -0.75);
/// The margin around the lip and face boxes: 2 pixels when that square is 256 pixels wide.
const BOX_MARGIN: f32 = SURROUNDING_SIDE * 2.0 / 256.0;

/// The bounding boxes of one frame's landmarks, in the coordinates of the face's pose.
#[derive(Clone, Copy, Debug)]
pub struct LandmarkBoxes {
    /// The lip outline.
    pub lip: Rect,
    /// The jaw and the eyebrows.
    pub face: Rect,
}

impl CropSpec {
    /// Extracts the crop from the face at `pose`. Only `Region::Lip` and `Region::Face` call `get_boxes`.
    pub(crate) fn extract_crop(
        &self,
        image: &Picture,
        pose: SimilarityTransform,
        get_boxes: impl FnOnce() -> LandmarkBoxes,
    ) -> Vec<u8> {
        let add_margin = |rect: Rect| (rect.get_centre(), rect.get_size() + 2.0 * BOX_MARGIN);
        let (centre, extent) = match self.region {
            Region::Mouth | Region::ColourMouth | Region::AlignedMouth => (Vec2::ZERO, Vec2::ONE),
            Region::Lip => add_margin(get_boxes().lip),
            Region::Face => add_margin(get_boxes().face),
            Region::Surrounding => (SURROUNDING_CENTRE, Vec2::splat(SURROUNDING_SIDE)),
        };
        let extent = extent * self.span;
        let to_face = Affine2::from_scale_angle_translation(extent / self.size as f32, 0.0, centre - extent / 2.0);
        let grid = SamplingGrid::new(pose.to_affine() * to_face, [self.size; 2]).with_max_taps(4);
        let values = if self.get_channel_count() == 1 {
            image.sample_luma(&grid)
        } else {
            image.sample_rgb(&grid).into_flattened()
        };
        values.into_iter().map(crate::runtime::kernels::to_byte).collect()
    }
}
