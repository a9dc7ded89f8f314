//! Per-call state. Streaming is exact because each layer caches the input frames that its next output needs.

use tch::Tensor;

/// `[streams, frames, ...]`, or `None` while a layer's look-ahead is incomplete.
pub type Frames = Option<Tensor>;

/// The cached input frames of each temporal layer of a stream. Empty at the start of the stream.
#[derive(Default)]
pub struct StreamingState(Vec<Frames>);

impl StreamingState {
    /// Each layer's number of cached frames. States with equal lengths can be stacked into one batch.
    pub fn get_cache_lengths(&self) -> Vec<Option<i64>> {
        self.0.iter().map(|cache| cache.as_ref().map(|frames| frames.size()[1])).collect()
    }

    /// Concatenates `states` along the batch axis.
    pub fn stack(states: &[&Self]) -> Self {
        let stack_layer = |index: usize| {
            let cache: Option<Vec<_>> = states.iter().map(|stream| stream.0[index].as_ref()).collect();
            cache.map(|cache| if cache.len() == 1 { cache[0].shallow_clone() } else { Tensor::cat(&cache, 0) })
        };
        Self((0..states[0].0.len()).map(stack_layer).collect())
    }

    /// The inverse of [`stack`](Self::stack), for a batch of `stream_count` streams.
    pub fn unstack(self, stream_count: usize) -> impl Iterator<Item = Self> {
        let mut layers: Vec<_> =
            self.0.into_iter().map(|cache| cache.map(|cache| cache.split(1, 0).into_iter())).collect();
        (0..stream_count).map(move |_| Self(layers.iter_mut().map(|layer| layer.as_mut()?.next()).collect()))
    }
}

/// The state of one forward pass. Layers must access it in the same order in every pass.
pub struct ForwardContext {
    state: StreamingState,
    layer_index: usize,
    is_final: bool,
    pub(super) dropout: f64,
    channel_noise: f64,
}

impl ForwardContext {
    /// Resumes from `state`. If `is_final`, the stream ends with this pass and all remaining frames are output.
    pub fn from_state(state: StreamingState, is_final: bool) -> Self {
        Self { state, layer_index: 0, is_final, dropout: 0.0, channel_noise: 0.0 }
    }

    /// For a pass over complete sequences, with dropout probability `dropout`.
    pub fn for_full_sequence(dropout: f64) -> Self {
        Self { dropout, ..Self::from_state(StreamingState::default(), true) }
    }

    /// Sets the standard deviation of the logarithm of the random channel gains used in training.
    pub fn with_channel_noise(self, channel_noise: f64) -> Self {
        Self { channel_noise, ..self }
    }

    /// Returns the state for the next pass.
    pub fn into_state(self) -> StreamingState {
        self.state
    }

    pub(super) fn apply_dropout(&self, x: Tensor) -> Tensor {
        x.dropout(self.dropout, self.dropout > 0.0)
    }

    /// Multiplies each channel of `[streams * frames, C, H, W]` by a random gain that is constant
    /// within a stream, to simulate variation between speakers.
    pub(super) fn apply_channel_noise(&self, maps: Tensor, stream_count: i64) -> Tensor {
        if self.channel_noise == 0.0 {
            return maps;
        }
        let gains =
            Tensor::randn([stream_count, maps.size()[1], 1, 1], (maps.kind(), maps.device())) * self.channel_noise;
        let frame_count = maps.size()[0] / stream_count;
        maps * gains.exp().repeat_interleave_self_int(frame_count, 0, None)
    }

    /// Appends `x` to the layer's cache. Returns `[streams, left_context + n + right_context, ...]` for the
    /// `n` frames whose context is complete, or `None` if `n` is 0. Both ends of a stream are zero-padded.
    pub(super) fn add_temporal_context(&mut self, x: Frames, left_context: i64, right_context: i64) -> Frames {
        self.layer_index += 1;
        let layer_count = self.state.0.len().max(self.layer_index);
        self.state.0.resize_with(layer_count, || None);
        let cache = &mut self.state.0[self.layer_index - 1];
        let template = x.as_ref().or(cache.as_ref())?;
        let (shape, options) = (template.size(), (template.kind(), template.device()));
        let create_zeros = |frame_count| Tensor::zeros([&[shape[0], frame_count], &shape[2..]].concat(), options);
        let parts = [
            Some(cache.take().unwrap_or_else(|| create_zeros(left_context))),
            x,
            self.is_final.then(|| create_zeros(right_context)),
        ];
        let frames = Tensor::cat(&parts.into_iter().flatten().collect::<Vec<_>>(), 1);
        let output_count = (frames.size()[1] - left_context - right_context).max(0);
        *cache = (!self.is_final).then(|| frames.slice(1, output_count, None, 1));
        (output_count > 0).then_some(frames)
    }
}
