//! The network input and streaming state of one face.

use super::batch::{Request, Response};
use super::engine::Engine;
use crate::model::Description;
use crate::nets::{FeatureExtractor, ForwardContext, Frames, NetworkOutput, StreamingState};
use crate::runtime::default_to_one_thread;
use crate::types::CropSpec;

/// Computes each frame once. The output does not depend on how calls of
/// [`run_inference`](Self::run_inference) chunk the input.
pub struct NetworkStream {
    extractors: Vec<FeatureExtractor>,
    state: StreamingState,
    queued_frame_count: usize,
}

impl NetworkStream {
    /// Creates an empty stream. Every later call must be given the same `engine`.
    pub fn new(engine: &Engine) -> Self {
        let Description { architecture, crops, .. } = &engine.metadata;
        let extractors = crops.iter().map(|&crop| architecture.create_feature_extractor(crop)).collect();
        Self { extractors, state: StreamingState::default(), queued_frame_count: 0 }
    }

    /// Queues the next frame's concatenated `crops`, and returns the number of queued frames.
    pub fn push(&mut self, engine: &Engine, crops: &[u8]) -> usize {
        for (extractor, crop) in self.extractors.iter_mut().zip(CropSpec::split_crops(&engine.crops, crops)) {
            extractor.push_bytes(crop);
        }
        self.queued_frame_count += 1;
        self.queued_frame_count
    }

    pub(super) fn get_queued_frame_count(&self) -> usize {
        self.queued_frame_count
    }

    /// Returns the output for the frames whose look-ahead is available, or for all remaining frames if
    /// `is_final`.
    pub fn run_inference(&mut self, engine: &Engine, is_final: bool) -> Option<NetworkOutput> {
        let request = self.take_request(engine, is_final);
        self.accept_response(engine.execute_requests(vec![request]).remove(0))
    }

    /// Restores the streaming state that [`take_request`](Self::take_request) moved out.
    pub(super) fn accept_response(&mut self, (output, state): Response) -> Option<NetworkOutput> {
        self.state = state;
        output
    }

    /// Like [`run_inference`](Self::run_inference), but runs only the first front end.
    pub(super) fn run_front_end(&mut self, engine: &Engine, is_final: bool) -> Frames {
        let Request { mut inputs, state, .. } = self.take_request(engine, is_final);
        let mut context = ForwardContext::from_state(state, is_final);
        let features = engine.network.forward_front_end(
            0,
            inputs.remove(0).map(|x| engine.compute.upload_batch(&[x])),
            &mut context,
        );
        self.state = context.into_state();
        features
    }

    pub(super) fn take_request(&mut self, engine: &Engine, is_final: bool) -> Request {
        default_to_one_thread();
        self.queued_frame_count = 0;
        let inputs = self
            .extractors
            .iter_mut()
            .map(|extractor| extractor.take_features(engine.compute.with_cpu_device()))
            .collect();
        Request { inputs, state: std::mem::take(&mut self.state), is_final }
    }
}
