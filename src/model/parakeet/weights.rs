//! Reads a published `model.safetensors`, one tensor at a time, so that fp32 weights that get
//! quantised are never all in memory.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use tch::{Kind, Tensor};
use xxhash_rust::xxh3::Xxh3;

use super::config::Config;
use super::layout::{TensorRole, TensorSpec, list_tensors};
use crate::files;
use crate::model::tensor_file;
use crate::nets::{TensorMap, pack_linear};
use crate::runtime::kernels::Isa;

pub const WEIGHTS_FILE: &str = "model.safetensors";
const MAX_FILE_BYTES: u64 = 16 << 30;
/// The number of leading bytes of each tensor that the fingerprint covers.
const FINGERPRINT_BYTES: usize = 256;

pub struct PublishedWeights {
    pub path: PathBuf,
    pub file: File,
    header: Metadata,
    data_offset: u64,
    specs: Vec<TensorSpec>,
    token_count: i64,
}

impl PublishedWeights {
    /// Checks the file's length, and its tensors' names and shapes against `config`.
    pub fn open(directory: &Path, config: &Config) -> Result<Self> {
        let path = directory.join(WEIGHTS_FILE);
        let file = files::open_regular_file(&path, MAX_FILE_BYTES)?;
        let specs = list_tensors(config);
        let read_header = || {
            let (header, data_offset) = tensor_file::read_header(&file)?;
            let (length, expected) = (file.metadata()?.len(), data_offset + header.data_len() as u64);
            ensure!(length >= expected, "the file is truncated: expected {expected} bytes, got {length}");
            validate_tensors(&header, &specs)?;
            Ok((header, data_offset))
        };
        let (header, data_offset) = read_header().with_context(|| path.display().to_string())?;
        Ok(Self { path, file, header, data_offset, specs, token_count: config.token_count })
    }

    fn read_bytes(&self, name: &str, max_length: usize) -> Result<Vec<u8>> {
        let (start, end) = self.header.info(name).with_context(|| format!("tensor {name} is missing"))?.data_offsets;
        let mut bytes = vec![0; max_length.min(end - start)];
        self.file.read_exact_at(&mut bytes, self.data_offset + start as u64)?;
        Ok(bytes)
    }

    /// A hash of the start of every tensor: it identifies the weights without reading gigabytes.
    pub fn compute_fingerprint(&self) -> Result<u128> {
        let mut hasher = Xxh3::new();
        for name in self.header.offset_keys() {
            hasher.update(&self.read_bytes(&name, FINGERPRINT_BYTES)?);
        }
        Ok(hasher.digest128())
    }

    fn read_tensor(&self, spec: &TensorSpec) -> Result<Tensor> {
        let kind = match self.header.info(&spec.published_name).map(|info| info.dtype) {
            None => return Ok(Tensor::zeros(&spec.published_shape, tch::kind::FLOAT_CPU)),
            Some(Dtype::F32) => Kind::Float,
            Some(Dtype::F16) => Kind::Half,
            Some(Dtype::BF16) => Kind::BFloat16,
            Some(other) => bail!("the type {other} is not supported"),
        };
        let bytes = self.read_bytes(&spec.published_name, usize::MAX)?;
        let mut tensor = Tensor::f_from_data_size(&bytes, &spec.published_shape, kind)?.to_kind(Kind::Float);
        ensure!(tensor.sum(Kind::Float).double_value(&[]).is_finite(), "the data contains NaN or infinity");
        if spec.is_per_token {
            // Moves the blank from the last token id to 0.
            let [tokens, others] = [0..self.token_count, self.token_count..tensor.size()[0]]
                .map(|rows| tensor.slice(0, rows.start, rows.end, 1));
            tensor = Tensor::cat(&[tokens.roll(1, 0), others], 0);
        }
        Ok(match spec.role {
            TensorRole::LinearWeight => tensor.flatten(1, -1),
            TensorRole::DepthwiseWeight => tensor.unsqueeze(1),
            TensorRole::OptionalBias | TensorRole::Other => tensor,
        })
    }

    /// Returns the tensors under the networks' names. A linear layer is packed in int8 if
    /// `select_isa` gives an instruction set for its name.
    pub fn convert(&self, select_isa: impl Fn(&str) -> Option<Isa>) -> Result<TensorMap> {
        let mut tensors = TensorMap::new();
        for spec in &self.specs {
            let tensor = self
                .read_tensor(spec)
                .with_context(|| format!("{}: tensor {}", self.path.display(), spec.published_name))?;
            match select_isa(&spec.name).filter(|_| spec.role == TensorRole::LinearWeight) {
                Some(isa) => tensors.extend(pack_linear(&spec.name, &tensor, isa)),
                None => drop(tensors.insert(spec.name.clone(), tensor)),
            }
        }
        // A bias directly before BatchNorm is folded into the running mean.
        let biases: Vec<_> = tensors.extract_if(.., |name, _| name.ends_with(".depthwise.bias")).collect();
        for (name, bias) in biases {
            tensors.entry(name.replace(".bias", ".norm.running_mean")).and_modify(|mean| *mean -= bias);
        }
        Ok(tensors)
    }
}

fn validate_tensors(header: &Metadata, specs: &[TensorSpec]) -> Result<()> {
    for TensorSpec { published_name: name, published_shape: expected, role, .. } in specs {
        match header.info(name) {
            Some(info) => ensure!(
                info.shape.iter().map(|&length| length as i64).eq(expected.iter().copied()),
                "tensor {name} has shape {:?}, but config.json implies {expected:?}",
                info.shape
            ),
            None => ensure!(*role == TensorRole::OptionalBias, "tensor {name}, which config.json implies, is missing"),
        }
    }
    let expected: HashSet<_> = specs.iter().map(|spec| &spec.published_name).collect();
    match header.offset_keys().iter().find(|name| !expected.contains(name) && !name.ends_with("num_batches_tracked")) {
        Some(name) => bail!("tensor {name} is not part of the network that config.json describes"),
        None => Ok(()),
    }
}
