//! Imports Auto-AVSR's visual checkpoints (github.com/mpc001/auto_avsr), without executing pickled code.

mod package;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use pytorch_reader::{DType, PytorchReader};
use tch::{Kind, Tensor};

use super::{Description, Model};
use crate::nets::{Architecture, ConformerConfig, TensorMap};
use crate::tokenizer::token_list::read_token_list;
use package::Package;

const STEM_TENSOR_NAME: &str = "frontend.frontend3D.0.weight";
/// Substring replacements from the tensor names of Auto-AVSR 1.0 and its derivatives to the current ones.
const OLDER_LAYOUT_REPLACEMENTS: [(&str, &str); 2] =
    [("encoder.frontend.", "frontend."), ("encoder.embed.0.", "proj_encoder.")];
/// Substring replacements from Auto-AVSR's tensor names to lipread's, applied in order.
const NAME_REPLACEMENTS: [(&str, &str); 18] = [
    ("frontend.frontend3D.0.", "stem."),
    ("frontend.frontend3D.1.", "stem.norm."),
    (".conv1.", ".first."),
    (".bn1.", ".first.norm."),
    (".conv2.", ".second."),
    (".bn2.", ".second.norm."),
    (".downsample.0.", ".shortcut."),
    (".downsample.1.", ".shortcut.norm."),
    ("proj_encoder.", "projection."),
    ("encoder.encoders.", "encoder."),
    ("conv_module.pointwise_cov1.", "gate."),
    ("conv_module.depthwise_conv.", "depthwise."),
    ("conv_module.norm.", "depthwise.norm."),
    ("conv_module.pointwise_cov2.", "mix."),
    ("decoder.decoders.", "decoder."),
    ("decoder.embed.0.", "decoder.embedding."),
    ("decoder.output_layer.", "decoder.output."),
    ("ctc.ctc_lo.", "output."),
];

/// Converts `checkpoint` to a model. Its tokens come from `token_list_path`, or else from its `model.json`.
/// `template` supplies the metadata that the tensor shapes do not determine.
pub fn import_checkpoint(checkpoint: &Path, token_list_path: Option<&Path>, template: Description) -> Result<Model> {
    let listed_tokens = token_list_path.map(read_token_list).transpose()?;
    let convert = || {
        let package = Package::open(checkpoint)?;
        let tensors = read_tensors(&package.reader)?;
        let vocabulary = listed_tokens.map_or_else(|| package.parse_vocabulary(), Ok)?;
        let output_count =
            tensors.get("output.bias").context("the checkpoint has no CTC head (ctc.ctc_lo.bias)")?.numel();
        let metadata = Description { architecture: infer_architecture(&tensors, &template)?, vocabulary, ..template };
        ensure!(
            output_count == metadata.output_count(),
            "the checkpoint has {output_count} outputs, but {} implies {}: use the token list it was trained with",
            token_list_path.unwrap_or(Path::new("model.json")).display(),
            metadata.output_count()
        );
        Model::validate_and_create(metadata, tensors)
    };
    convert().with_context(|| format!("cannot import {}", checkpoint.display()))
}

fn read_tensors(reader: &PytorchReader) -> Result<TensorMap> {
    let upgrade_name = |name: &String| apply_replacements(name.clone(), &OLDER_LAYOUT_REPLACEMENTS);
    let names: Vec<_> = reader.tensors().keys().map(upgrade_name).collect();
    let has_tensor = |part: &str| names.iter().any(|name| name.contains(part));
    ensure!(!names.is_empty(), "the checkpoint contains no tensors");
    ensure!(!has_tensor("aux_"), "expected a visual checkpoint (vsr), got an audio-visual checkpoint");
    ensure!(!has_tensor("frontend.trunk.conv1."), "expected a visual checkpoint (vsr), got an audio checkpoint");
    // An intermediate training checkpoint has the same names with the prefix `state_dict.model.`.
    let prefix = names
        .iter()
        .filter_map(|name| name.strip_suffix(STEM_TENSOR_NAME))
        .min()
        .with_context(|| format!("not an Auto-AVSR visual checkpoint: tensor {STEM_TENSOR_NAME} is missing"))?;
    ensure!(has_tensor("proj_encoder."), "the checkpoint has only a front end: use a complete model");

    let mut tensors = TensorMap::new();
    for (name, stored) in names.iter().zip(reader.tensors().values()) {
        // The right-to-left decoder of CNVSRC 2025 serves only training.
        let is_used = |name: &&str| !name.starts_with("r_decoder.") && !name.ends_with("num_batches_tracked");
        let Some(name) = name.strip_prefix(prefix).filter(is_used) else { continue };
        let kind = match stored.dtype() {
            DType::F32 => Kind::Float,
            DType::F16 => Kind::Half,
            DType::BF16 => Kind::BFloat16,
            other => bail!("tensor {name} has the unsupported type {other:?}"),
        };
        let bytes = stored.read().with_context(|| format!("tensor {name} is truncated or corrupt"))?;
        let shape: Vec<_> = stored.shape().iter().map(|&length| length as i64).collect();
        let tensor = Tensor::f_from_data_size(&bytes, &shape, kind)?.to_kind(Kind::Float);
        let reshaped = match shape[..] {
            [_, _, 1] if name.contains("pointwise") => tensor.squeeze_dim(2),
            [_, 1, _] => tensor.unsqueeze(2),
            _ => tensor,
        };
        tensors.insert(map_tensor_name(name), reshaped);
    }
    // A bias directly before BatchNorm is folded into the running mean.
    for (name, bias) in tensors.extract_if(.., |name, _| name.ends_with("depthwise.bias")).collect::<Vec<_>>() {
        let mean = tensors
            .get_mut(&name.replace("bias", "norm.running_mean"))
            .with_context(|| format!("tensor {name} has no BatchNorm running mean"))?;
        *mean = mean.f_sub(&bias)?;
    }
    Ok(tensors)
}

fn map_tensor_name(source_name: &str) -> String {
    let blocks = (0..8)
        .map(|index| (format!("frontend.trunk.layer{}.{}.", index / 2 + 1, index % 2), format!("resnet.{index}.")));
    let name = blocks.fold(source_name.to_owned(), |name, (from, to)| name.replace(&from, &to));
    apply_replacements(name, &NAME_REPLACEMENTS)
}

fn apply_replacements(name: String, replacements: &[(&str, &str)]) -> String {
    replacements.iter().fold(name, |name, (from, to)| name.replace(from, to))
}

fn infer_architecture(tensors: &TensorMap, template: &Description) -> Result<Architecture> {
    let Architecture::Conformer(template) = &template.architecture else {
        bail!("the template's architecture.kind must be \"conformer\", got \"{}\"", template.architecture)
    };
    let get_size = |name: &str, axis: usize| {
        tensors
            .get(name)
            .and_then(|tensor| tensor.size().get(axis).copied())
            .with_context(|| format!("tensor {name} is missing"))
    };
    let count_layers = |part: &str| {
        (0..).take_while(|index| get_size(&format!("{part}.{index}.feed_forward.w_1.bias"), 0).is_ok()).count()
    };
    Ok(Architecture::Conformer(ConformerConfig {
        front_end: crate::nets::ResNetConfig { channels: get_size("stem.weight", 0)?, ..template.front_end },
        width: get_size("projection.weight", 0)?,
        heads: get_size("encoder.0.self_attn.pos_bias_u", 0)?,
        feed_forward: get_size("encoder.0.feed_forward.w_1.bias", 0)?,
        kernel: get_size("encoder.0.depthwise.weight", 3)?,
        encoder_layers: count_layers("encoder"),
        decoder_layers: count_layers("decoder"),
    }))
}
