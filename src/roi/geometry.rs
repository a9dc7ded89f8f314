use glam::{Affine2, Vec2};

/// A similarity transform from a region's local coordinates to image pixels.
///
/// A face's pose has its origin on the mouth, x along the eyes, and the distance between
/// the outer eye corners as its unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SimilarityTransform {
    /// The translation.
    pub origin: Vec2,
    /// The image of the unit x vector, which encodes the scale and the rotation.
    pub axis: Vec2,
}

impl SimilarityTransform {
    /// The transform that changes nothing.
    pub const IDENTITY: Self = Self { origin: Vec2::ZERO, axis: Vec2::X };

    /// Maps `point` from local coordinates.
    pub fn transform_point(self, point: Vec2) -> Vec2 {
        self.origin + self.axis.rotate(point)
    }

    /// Returns the transform that applies `inner` and then `self`.
    pub fn compose(self, inner: Self) -> Self {
        Self { origin: self.transform_point(inner.origin), axis: self.axis.rotate(inner.axis) }
    }

    /// The inverse transform, which is not finite if the scale is 0.
    pub fn inverse(self) -> Self {
        let axis = Vec2::new(self.axis.x, -self.axis.y) / self.axis.length_squared();
        Self { origin: -axis.rotate(self.origin), axis }
    }

    /// Interpolates linearly from `self` at `fraction` 0 to `other` at 1.
    pub fn lerp(self, other: Self, fraction: f32) -> Self {
        Self { origin: self.origin.lerp(other.origin, fraction), axis: self.axis.lerp(other.axis, fraction) }
    }

    /// The length of one local unit.
    pub fn get_scale(self) -> f32 {
        self.axis.length()
    }

    /// The same transform as a matrix.
    pub fn to_affine(self) -> Affine2 {
        Affine2::from_cols(self.axis, self.axis.perp(), self.origin)
    }
}
