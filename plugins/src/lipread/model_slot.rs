//! The lip model in use, and its replacement while `lipcrop` renegotiates the crops.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use lipread::face::FrameFaces;
use lipread::reader::Engine;
use lipread::types::CropSpec;

/// How much video may arrive without the model's crops, which allows for queues after `lipcrop`.
const CROP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ModelSlot {
    active: Option<Arc<Engine>>,
    /// Becomes active when its crops arrive.
    pending: Option<Arc<Engine>>,
    duration_without_crops: Duration,
}

impl ModelSlot {
    pub fn is_empty(&self) -> bool {
        self.active.is_none() && self.pending.is_none()
    }

    pub fn set_engine(&mut self, engine: Arc<Engine>) {
        let is_active = self.active.as_ref().is_some_and(|active| Arc::ptr_eq(active, &engine));
        self.pending = (!is_active).then_some(engine);
    }

    pub fn get_required_crops(&self) -> Vec<CropSpec> {
        self.active.iter().chain(&self.pending).flat_map(|engine| engine.crops.clone()).collect()
    }

    /// Returns the engine for a frame of this `duration`, or `None` until the first crops arrive.
    pub fn select_engine(&mut self, faces: &FrameFaces, duration: Duration) -> Result<Option<Arc<Engine>>> {
        if let Some(engine) = self.pending.take_if(|engine| engine.has_required_crops(faces)) {
            self.active = Some(engine);
        }
        let has_crops = self.active.as_ref().is_some_and(|engine| engine.has_required_crops(faces));
        self.duration_without_crops = if has_crops { Duration::ZERO } else { self.duration_without_crops + duration };
        ensure!(
            self.duration_without_crops < CROP_TIMEOUT,
            "lipcrop has not supplied the model's crops for {} s: an element between it and lipread drops custom queries",
            CROP_TIMEOUT.as_secs()
        );
        Ok(self.active.clone())
    }
}
