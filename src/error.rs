//! The errors of the calls that applications make.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::PathBuf;

/// The result of a call that can fail with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The reason why a call failed. Its message includes the underlying cause.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message shows the meaning of its fields")]
pub enum Error {
    /// The `value` of the setting `name` is out of range, or conflicts with the model.
    #[error("invalid {name} \"{value}\": {reason}")]
    InvalidSetting { name: &'static str, value: String, reason: String },
    /// The device name cannot be parsed.
    #[error("unknown device \"{0}\": use auto, cpu, cuda or cuda:N")]
    UnknownDevice(String),
    /// The driver, libtorch's CUDA libraries or the device `index` is missing.
    #[error("CUDA device {index} is not available: {reason}")]
    DeviceUnavailable { index: usize, reason: String },
    /// The model is missing, truncated, inconsistent or of an unsupported type.
    #[error("cannot load the model {model}: {reason}")]
    InvalidModel { model: String, reason: String },
    /// The hub model `id` is not in the directory `cache`.
    #[error("the audio model {id} is not in {}: run \"lipread-train download {id}\"", cache.display())]
    ModelNotDownloaded { id: String, cache: PathBuf },
    /// Downloading the hub model `id` failed.
    #[error("cannot download {id}: {reason}")]
    Download { id: String, reason: String },
    /// The file is not a valid ARPA file.
    #[error("invalid language model {}: {reason}", path.display())]
    InvalidLanguageModel { path: PathBuf, reason: String },
    /// The `.lipread` file at `path` is not a valid provenance record.
    #[error("cannot parse the provenance record {}: {reason}", path.display())]
    InvalidProvenance { path: PathBuf, reason: String },
    /// The video cannot be decoded to its end.
    #[error("cannot read the video {}: {reason}", path.display())]
    InvalidVideo { path: PathBuf, reason: String },
    /// A GStreamer pipeline cannot be built, failed or stalled, or a frame cannot be accessed.
    #[error("{0}")]
    Media(String),
    /// A file or directory cannot be read.
    #[error("cannot read {}: {reason}", path.display())]
    Read { path: PathBuf, kind: ErrorKind, reason: String },
    /// A file cannot be written.
    #[error("cannot write {}: {reason}", path.display())]
    Write { path: PathBuf, kind: ErrorKind, reason: String },
    /// An allocation failed, in GPU memory if `is_gpu` and otherwise in main memory.
    #[error(
        "the {} is out of memory: run fewer streams, or train with a smaller batch ({reason})",
        if *is_gpu { "GPU" } else { "machine" }
    )]
    OutOfMemory { is_gpu: bool, reason: String },
    /// libtorch raised any other exception.
    #[error("libtorch failed: {0}")]
    Inference(String),
    /// An [`Interrupt`](crate::compute::Interrupt) was triggered. The stream must be reset.
    #[error("inference was interrupted")]
    Interrupted,
    /// The tracker's settings lack a crop that the model takes as input.
    #[error("the model {model} needs the crop \"{crop}\": set TrackerSettings::crops to Engine::crops")]
    MissingCrop { model: String, crop: String },
}

impl Error {
    /// Returns [`Error::InvalidModel`], unless `cause` has a more specific variant, such as [`Error::OutOfMemory`].
    pub(crate) fn from_model_cause(model: &str, cause: anyhow::Error) -> Self {
        match cause.downcast_ref::<Self>() {
            None | Some(Self::Read { .. } | Self::Write { .. }) => {
                Self::InvalidModel { model: model.into(), reason: format!("{cause:#}") }
            }
            Some(error) => error.clone(),
        }
    }

    pub(crate) fn from_media_cause(cause: impl Display) -> Self {
        Self::Media(cause.to_string())
    }

    pub(crate) fn from_read_cause(path: impl Into<PathBuf>, cause: &std::io::Error) -> Self {
        Self::Read { path: path.into(), kind: cause.kind(), reason: cause.to_string() }
    }

    pub(crate) fn from_write_cause(path: impl Into<PathBuf>, cause: &std::io::Error) -> Self {
        Self::Write { path: path.into(), kind: cause.kind(), reason: cause.to_string() }
    }
}
