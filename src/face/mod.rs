//! Face detection and tracking, with MediaPipe's detector and face mesh.

mod alignment;
mod color_descriptor;
mod detect;
mod graph;
mod landmarks;
mod mean_face;
mod scheduler;
mod track;
mod tracker;

use std::sync::Arc;

use once_cell::sync::OnceCell;

use crate::error::{Error, Result};
use crate::runtime::{Compute, WeakCache, catch_torch_panic};
use crate::types::{CropSpec, Rect};
pub(crate) use detect::Detector;
pub(crate) use landmarks::{FaceMesh, Landmarks};
pub use tracker::{Tracker, TrackerSettings};

/// One tracked face in one frame. Bounding boxes are in fractions of the upright frame.
#[derive(Clone, Debug, Default)]
pub struct Face {
    /// The track id, which is also the speaker id of this face's words.
    pub id: u32,
    /// The bounding box of the face.
    pub bounds: Rect,
    /// The bounding box of the mouth.
    pub mouth: Rect,
    /// One crop for each of [`FrameFaces::specs`]; empty while the mouth is not visible.
    pub crops: Vec<Vec<u8>>,
}

/// The tracker's output for one frame.
#[derive(Clone, Debug, Default)]
pub struct FrameFaces {
    /// The specification of each element of [`Face::crops`].
    pub specs: Arc<[CropSpec]>,
    /// The tracked faces, sorted by id.
    pub faces: Vec<Face>,
}

impl FrameFaces {
    /// Concatenates the crops of `face` in the order of `specs`. Returns `None` if one is missing.
    pub fn concat_crops(&self, face: &Face, specs: &[CropSpec]) -> Option<Vec<u8>> {
        let find_crop =
            |required| Some(face.crops.get(self.specs.iter().position(|spec| spec == required)?)?.as_slice());
        Some(specs.iter().map(find_crop).collect::<Option<Vec<_>>>()?.concat())
    }
}

/// The face networks, shared by every stream on a device.
pub struct FaceNetworks {
    detector: Detector,
    mesh: FaceMesh,
    /// Loaded on first use, because only imported models need it.
    sparse_detector: OnceCell<Detector>,
    compute: Compute,
}

impl FaceNetworks {
    /// Returns the networks for `compute`, and loads them unless another stream holds them.
    pub fn shared(compute: Compute) -> Result<Arc<Self>> {
        static CACHE: WeakCache<Compute, FaceNetworks> = WeakCache::new();
        // bf16 is not precise enough for landmarks.
        let compute = if compute.device.is_cuda() {
            compute.with_inference_dtype()
        } else {
            Compute { kind: tch::Kind::Float, ..compute }
        };
        let load = || {
            let (detector, mesh) = (Detector::load(compute)?, FaceMesh::load(compute)?);
            Ok(Self { detector, mesh, sparse_detector: OnceCell::new(), compute })
        };
        CACHE.get_or_load(compute, || catch_torch_panic(load)).map_err(|cause| Error::from_model_cause("face", cause))
    }

    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn get_detector(&self) -> &Detector {
        &self.detector
    }

    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn get_mesh(&self) -> &FaceMesh {
        &self.mesh
    }

    fn get_sparse_detector(&self) -> &Detector {
        self.sparse_detector.get_or_init(|| Detector::load_sparse(self.compute).expect("the weights are compiled in"))
    }
}
