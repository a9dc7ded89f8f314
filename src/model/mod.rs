//! Model files, importers and the hub. A lip model's file holds its weights and all metadata needed
//! for inference: see docs/model-format.md.

#[cfg(feature = "train")]
#[doc(hidden)]
pub mod auto_avsr;
mod bundled;
pub mod hub;
mod language_model;
mod metadata;
#[cfg(feature = "train")]
#[doc(hidden)]
pub mod parakeet;
#[cfg(not(feature = "train"))]
pub(crate) mod parakeet;
pub(crate) mod tensor_file;

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tch::Kind;

pub use bundled::{BUNDLED_MODELS, BundledModel, DEFAULT_MODEL};
pub use metadata::{Description, ParentModel, TrainingSummary};
pub use parakeet::{AudioModel, DEFAULT_AUDIO_MODEL};

pub use crate::tokenizer::TokenType;

use crate::files;
use crate::nets::{Parameters, TRAINING_ONLY_PREFIX, TensorMap};
use crate::runtime::Compute;

/// The newest format version that this release loads, and the version that it writes.
pub const FORMAT_VERSION: u64 = 3;
const MAX_FILE_BYTES: u64 = 4 << 30;

/// The cache key of a model.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ModelIdentity {
    Bundled(&'static str),
    File(files::FileIdentity),
}

/// A lip model's metadata and weights, in main memory.
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) struct Model {
    pub metadata: Description,
    pub tensors: TensorMap,
}

impl Model {
    /// Opens a bundled model by its name, or a model file.
    pub fn open(name_or_path: &str) -> Result<Self> {
        Self::parse(Self::open_file(name_or_path)?.1).with_context(|| format!("cannot load the model {name_or_path}"))
    }

    /// Returns what identifies this model, opened from `name_or_path`, in the models that are fine-tuned from it.
    pub fn describe_as_parent(&self, name_or_path: &str) -> Result<ParentModel> {
        let hash = files::hash_contents(Self::open_file(name_or_path)?.1)?;
        Ok(ParentModel { name: self.metadata.name.clone(), hash: format!("{hash:032x}") })
    }

    pub(crate) fn open_file(name_or_path: &str) -> Result<(ModelIdentity, Box<dyn Read>)> {
        if let Some(bundled) = BundledModel::from_name(name_or_path) {
            return Ok((ModelIdentity::Bundled(bundled.name), Box::new(bundled.weights)));
        }
        let path = Path::new(name_or_path);
        ensure!(
            path.exists(),
            "the model \"{name_or_path}\" is neither a file nor a bundled model ({})",
            BundledModel::format_names()
        );
        let file = files::open_regular_file(path, MAX_FILE_BYTES)?;
        Ok((ModelIdentity::File(files::FileIdentity::from_file(&file)?), Box::new(file)))
    }

    /// Parses and validates a model file of any released format.
    pub fn parse(mut file: impl Read) -> Result<Self> {
        let (json, header) = tensor_file::read_metadata(&mut file)?;
        let metadata: serde_json::Value = serde_json::from_str(&json)?;
        let format = metadata["format"].as_u64().context("not a lip reading model: the metadata has no format key")?;
        ensure!(
            format <= FORMAT_VERSION,
            "format {format} is newer than this release supports (1..={FORMAT_VERSION}): upgrade lipread"
        );
        Self::validate_and_create(serde_json::from_value(metadata)?, tensor_file::read_tensors(file, &header)?)
    }

    fn validate_and_create(metadata: Description, tensors: TensorMap) -> Result<Self> {
        metadata.validate()?;
        for (name, tensor) in &tensors {
            ensure!(tensor.sum(Kind::Float).double_value(&[]).is_finite(), "tensor {name} contains NaN or infinity");
        }
        metadata.build_network(&mut Parameters::for_inference(&tensors, Compute::EXACT))?;
        Ok(Self { metadata, tensors })
    }

    /// Converts `tensors` to their storage types, without the training-only ones. Matrices become fp16.
    /// Vectors stay fp32, which BatchNorm variances need.
    pub fn from_trained_tensors(metadata: Description, tensors: &TensorMap) -> Self {
        let select_kind = |rank| if rank > 1 { Kind::Half } else { Kind::Float };
        let tensors = tensors.iter().filter(|(name, _)| !name.starts_with(TRAINING_ONLY_PREFIX));
        let tensors = tensors.map(|(name, tensor)| (name.clone(), tensor.detach().to_kind(select_kind(tensor.dim()))));
        Self { metadata, tensors: tensors.collect() }
    }

    /// Writes the model to `path` atomically. An older format is upgraded to [`FORMAT_VERSION`].
    pub fn save(&self, path: &Path) -> Result<()> {
        let metadata = Description { format: self.metadata.format.max(FORMAT_VERSION), ..self.metadata.clone() };
        let bytes = tensor_file::serialise(serde_json::to_string(&metadata)?, &self.tensors)?;
        Ok(files::write_atomically(path, &bytes)?)
    }

    /// Returns the number of trainable parameters, which excludes BatchNorm's running statistics.
    pub fn parameter_count(&self) -> usize {
        self.tensors.iter().filter(|(name, _)| !name.contains(".running_")).map(|(_, tensor)| tensor.numel()).sum()
    }
}
