//! Samples aligned regions of interest directly from the planes of a frame.

mod crop;
mod geometry;
mod grid;
mod picture;
mod plane;

pub(crate) use crop::LandmarkBoxes;
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) use geometry::SimilarityTransform;
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) use grid::SamplingGrid;
pub use picture::{Orientation, Picture, PicturePlanes};
pub use plane::{Packing, Plane};
