//! Axis-aligned rectangles.

use std::str::FromStr;

use glam::{Affine2, Vec2};

use crate::error::{Error, Result};

/// An axis-aligned rectangle, in pixels or in fractions of the frame.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rect {
    /// The top-left corner.
    pub min: Vec2,
    /// The bottom-right corner.
    pub max: Vec2,
}

impl Rect {
    /// The unit square: the entire frame, in fractions.
    pub const UNIT: Self = Self { min: Vec2::ZERO, max: Vec2::ONE };

    /// Creates a rectangle whose top-left corner is (`x`, `y`).
    pub fn new(x: f32, y: f32, width: f32, height: f32) -> Self {
        Self { min: Vec2::new(x, y), max: Vec2::new(x + width, y + height) }
    }

    /// Creates a rectangle of `size` around `centre`.
    pub fn from_centre_size(centre: Vec2, size: Vec2) -> Self {
        Self { min: centre - size / 2.0, max: centre + size / 2.0 }
    }

    /// The smallest rectangle that contains `points`.
    pub fn bounding_box(points: impl IntoIterator<Item = Vec2>) -> Self {
        let empty = Self { min: Vec2::INFINITY, max: Vec2::NEG_INFINITY };
        let extend = |rect: Self, point| Self { min: rect.min.min(point), max: rect.max.max(point) };
        points.into_iter().fold(empty, extend)
    }

    /// The bounding box of the corners after `transform`.
    pub fn transform_bounds(self, transform: Affine2) -> Self {
        let corners = [self.min, self.min.with_x(self.max.x), self.max.with_x(self.min.x), self.max];
        Self::bounding_box(corners.map(|corner| transform.transform_point2(corner)))
    }

    /// Multiplies both corners by `factor`, for example to convert fractions to pixels.
    pub fn scale_by(self, factor: Vec2) -> Self {
        Self { min: self.min * factor, max: self.max * factor }
    }

    /// The width and height, which are never negative.
    pub fn get_size(self) -> Vec2 {
        (self.max - self.min).max(Vec2::ZERO)
    }

    /// The midpoint of the corners.
    pub fn get_centre(self) -> Vec2 {
        self.min.midpoint(self.max)
    }

    /// The area, which is 0 for an empty rectangle.
    pub fn get_area(self) -> f32 {
        self.get_size().element_product()
    }

    /// Whether `point` is inside the rectangle or on its edge.
    pub fn contains(self, point: Vec2) -> bool {
        point.cmpge(self.min).all() && point.cmple(self.max).all()
    }

    /// The common part of both rectangles. Its area is 0 if they are disjoint.
    pub fn intersection(self, other: Self) -> Self {
        Self { min: self.min.max(other.min), max: self.max.min(other.max) }
    }

    /// Intersection over union.
    pub fn compute_iou(self, other: Self) -> f32 {
        let intersection_area = self.intersection(other).get_area();
        intersection_area / (self.get_area() + other.get_area() - intersection_area)
    }

    /// Returns x, y, width and height.
    pub fn to_array(self) -> [f32; 4] {
        [self.min.x, self.min.y, self.get_size().x, self.get_size().y]
    }
}

/// Parses `x,y,width,height` in fractions of the frame.
impl FromStr for Rect {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Result<Vec<f32>, _> = text.split(',').map(|part| part.trim().parse()).collect();
        if let Ok(&[x, y, width, height]) = numbers.as_deref()
            && [x, y, width, height].iter().all(|number| (0.0..=1.0).contains(number))
            && let rect = Self::new(x, y, width, height).intersection(Self::UNIT)
            && rect.get_area() > 0.0
        {
            return Ok(rect);
        }
        let reason = "expected x,y,width,height in fractions of the frame, such as 0,0,0.5,1".into();
        Err(Error::InvalidSetting { name: "region", value: text.into(), reason })
    }
}
