//! Audio inference, separated from the stream so that it can run without the stream's lock.

use std::sync::Arc;

use super::window::{SearchOptions, Window, recognise_windows};
use crate::error::Result;
use crate::model::AudioModel;
use crate::runtime::catch_torch_panic;
use crate::types::Word;

/// One window to decode.
pub struct AudioRequest {
    pub(super) model: Arc<AudioModel>,
    pub(super) window: Arc<Window>,
    pub(super) options: SearchOptions,
}

/// The hypothesis for one [`AudioRequest`].
pub struct AudioResult {
    /// Identifies the request, also after its stream has been reset.
    pub(super) window: Arc<Window>,
    pub(super) words: Vec<Word>,
}

/// Runs inference for `requests`, which may come from any streams, batched by model.
pub fn decode_requests(requests: Vec<AudioRequest>) -> Result<Vec<AudioResult>> {
    let decode_batch = |requests: &[AudioRequest]| {
        let inputs: Vec<_> = requests.iter().map(|request| (&*request.window, &request.options)).collect();
        recognise_windows(&requests[0].model, &inputs)
    };
    catch_torch_panic(|| {
        let words = requests.chunk_by(|a, b| Arc::ptr_eq(&a.model, &b.model)).flat_map(decode_batch);
        Ok(requests
            .iter()
            .zip(words)
            .map(|(request, words)| AudioResult { window: request.window.clone(), words })
            .collect())
    })
}
