//! The Transformer decoder. Keys and values are cached, so a step computes only the new token.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::attention::{FeedForward, KeysAndValues, LayerNorm, MultiHeadAttention, create_positional_encoding};
use super::forward_context::ForwardContext;
use super::layer::Layer;
use super::parameters::Parameters;
use crate::decode::AttentionDecoder;
use crate::runtime::to_floats;

pub(super) struct TransformerDecoderConfig {
    pub width: i64,
    pub head_count: i64,
    pub feed_forward_width: i64,
    pub layer_count: usize,
}

struct DecoderBlock {
    norms: Vec<LayerNorm>,
    self_attention: MultiHeadAttention,
    cross_attention: MultiHeadAttention,
    feed_forward: FeedForward,
}

pub struct TransformerDecoder {
    embedding: Layer,
    blocks: Vec<DecoderBlock>,
    norm: LayerNorm,
    output: Layer,
}

impl TransformerDecoder {
    pub(super) fn load(
        config: &TransformerDecoderConfig,
        token_count: usize,
        parameters: &mut Parameters,
    ) -> Result<Self> {
        let TransformerDecoderConfig { width, head_count, feed_forward_width, layer_count } = *config;
        let mut blocks = Vec::new();
        for name in (0..layer_count).map(|index| format!("decoder.{index}")) {
            let load_norm = |index| LayerNorm::load(&format!("{name}.norm{index}"), width, parameters);
            blocks.push(DecoderBlock {
                norms: (1..=3).map(load_norm).collect::<Result<_>>()?,
                self_attention: MultiHeadAttention::load(&format!("{name}.self_attn"), width, head_count, parameters)?,
                cross_attention: MultiHeadAttention::load(&format!("{name}.src_attn"), width, head_count, parameters)?,
                feed_forward: FeedForward::load(
                    &format!("{name}.feed_forward"),
                    width,
                    feed_forward_width,
                    parameters,
                )?,
            });
        }
        Ok(Self {
            embedding: parameters.load_layer_without_bias("decoder.embedding", &[token_count as i64, width])?,
            blocks,
            norm: LayerNorm::load("decoder.after_norm", width, parameters)?,
            output: parameters.load_layer("decoder.output", &[token_count as i64, width])?,
        })
    }

    /// Starts decoding the `[segments, frames, width]` tensor `encoded`. Many sequences may share one segment.
    pub fn create_state(&self, encoded: &Tensor) -> DecoderState<'_> {
        let cross_attention_cache =
            self.blocks.iter().map(|block| block.cross_attention.project_keys_and_values(encoded)).collect();
        DecoderState { decoder: self, cross_attention_cache, self_attention_cache: Vec::new() }
    }
}

/// The key-value caches of a batch of sequences that are being decoded.
pub struct DecoderState<'a> {
    decoder: &'a TransformerDecoder,
    /// Each block's keys and values of the encoder output.
    cross_attention_cache: Vec<KeysAndValues>,
    /// Each block's keys and values of the tokens decoded so far.
    self_attention_cache: Vec<KeysAndValues>,
}

impl DecoderState<'_> {
    /// Maps `[sequences, positions]` tokens to the `[sequences, positions, tokens]` log-probabilities of
    /// the next token. Only the first call may have more than one position.
    pub fn forward(&mut self, tokens: &Tensor, context: &ForwardContext) -> Tensor {
        let template = &self.cross_attention_cache[0][0];
        let x =
            self.decoder.embedding.look_up_embeddings(&tokens.to_device(template.device())).to_kind(template.kind());
        let (shape, cached_length) =
            (x.size(), self.self_attention_cache.first().map_or(0, |[keys, _]| keys.size()[2]));
        let mut x =
            create_positional_encoding(cached_length..cached_length + shape[1], &x) + x * (shape[2] as f64).sqrt();
        let mut previous_cache = std::mem::take(&mut self.self_attention_cache).into_iter();
        for (block, memory) in self.decoder.blocks.iter().zip(&self.cross_attention_cache) {
            let DecoderBlock { self_attention, cross_attention, .. } = block;
            let normalised = block.norms[0].forward(&x);
            let mut cache = self_attention.project_keys_and_values(&normalised);
            if let Some(previous) = previous_cache.next() {
                cache = [0, 1].map(|index| Tensor::cat(&[&previous[index], &cache[index]], 2));
            }
            let queries = self_attention.project_queries(&normalised);
            x = context.apply_dropout(self_attention.attend(&queries, &cache, None, cached_length == 0)) + x;
            self.self_attention_cache.push(cache);
            // Queries are grouped as `[segments, queries, width]`, so a segment's keys are not copied per sequence.
            let grouped = block.norms[1].forward(&x).reshape([memory[0].size()[0], -1, shape[2]]);
            let queries = cross_attention.project_queries(&grouped);
            x = context.apply_dropout(cross_attention.attend(&queries, memory, None, false).view_as(&x)) + x;
            x = block.feed_forward.forward(&block.norms[2].forward(&x), context) + x;
        }
        self.decoder.output.apply_linear(&self.decoder.norm.forward(&x)).log_softmax(2, Kind::Float)
    }
}

impl AttentionDecoder for DecoderState<'_> {
    fn score_next_tokens(&mut self, last_tokens: &[i64]) -> Vec<f32> {
        to_floats(&self.forward(&Tensor::from_slice(last_tokens).unsqueeze(1), &ForwardContext::for_full_sequence(0.0)))
    }

    fn select_sequences(&mut self, sequences: &[i64]) {
        let sequences = Tensor::from_slice(sequences).to_device(self.cross_attention_cache[0][0].device());
        self.self_attention_cache.iter_mut().flatten().for_each(|part| *part = part.index_select(0, &sequences));
    }
}
