//! Caches a model's int8 weights on disk, so that later loads only memory-map them.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use tch::{Device, Kind, Tensor};
use xxhash_rust::xxh3::xxh3_64;

use super::weights::PublishedWeights;
use crate::files::{self, AtomicFile};
use crate::model::tensor_file;
use crate::nets::TensorMap;
use crate::runtime::kernels::Isa;

/// Must be incremented when the conversion or the kernels' weight layout changes.
const LAYOUT_VERSION: u32 = 1;

/// Returns the tensors, and the mapping that must outlive them. If the cache cannot be written,
/// the tensors are in ordinary memory.
pub fn load_or_convert(weights: &PublishedWeights, fingerprint: u128, isa: Isa) -> Result<(TensorMap, Option<Mmap>)> {
    let modified = weights.file.metadata()?.modified()?;
    let key = format!("{LAYOUT_VERSION} {fingerprint:032x} {modified:?}");
    let path = get_cache_path(weights, isa);
    let try_map = || map_tensors(path.as_ref()?, &key).inspect_err(|error| tracing::debug!("{error:#}")).ok();
    if let Some(mapped) = try_map() {
        return Ok(mapped);
    }
    // The lock makes concurrent processes convert only once.
    let _lock = weights.file.lock().map(|()| UnlockGuard(&weights.file));
    if let Some(mapped) = try_map() {
        return Ok(mapped);
    }
    tracing::info!("Converting {} to int8", weights.path.display());
    let tensors = weights.convert(|_| Some(isa))?;
    let write = || {
        let mut file = AtomicFile::new(path.as_ref().context("no cache directory: set XDG_CACHE_HOME or HOME")?)?;
        tensor_file::write_aligned(key.clone(), &tensors, |bytes| Ok(file.write_all(bytes)?))?;
        anyhow::Ok(file.commit()?)
    };
    if let Err(error) = write() {
        tracing::warn!("The int8 weights will be converted again at the next start: {error:#}");
        return Ok((tensors, None));
    }
    drop(tensors);
    // SAFETY: this only returns freed heap pages to the system.
    unsafe { libc::malloc_trim(0) };
    try_map().with_context(|| format!("cannot map the cached int8 weights of {}", weights.path.display()))
}

struct UnlockGuard<'a>(&'a std::fs::File);

impl Drop for UnlockGuard<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// One file for each source path and instruction set, so that a changed model replaces its entry.
fn get_cache_path(weights: &PublishedWeights, isa: Isa) -> Option<PathBuf> {
    let source = weights.path.canonicalize().ok()?;
    let name = format!("{:016x}-{}.safetensors", xxh3_64(source.as_os_str().as_encoded_bytes()), isa.get_name());
    Some(dirs::cache_dir()?.join("lipread-models").join(name))
}

fn map_tensors(path: &Path, key: &str) -> Result<(TensorMap, Option<Mmap>)> {
    // SAFETY: cache files are replaced by renaming, and never modified.
    let mapping = unsafe { Mmap::map(&files::open_regular_file(path, u64::MAX)?) }?;
    let mut cursor = Cursor::new(&mapping[..]);
    let (stored_key, header) = tensor_file::read_metadata(&mut cursor)?;
    let data = &mapping[cursor.position() as usize..];
    ensure!(stored_key == key && data.len() == header.data_len(), "{} is stale", path.display());
    mapping.advise(memmap2::Advice::WillNeed)?;
    let map_tensor = |(name, info): (String, &safetensors::tensor::TensorInfo)| {
        ensure!(info.dtype == safetensors::Dtype::F32, "tensor {name} has type {}", info.dtype);
        let shape: Vec<_> = info.shape.iter().map(|&length| length as i64).collect();
        let mut strides = vec![1; shape.len()];
        (1..shape.len()).rev().for_each(|axis| strides[axis - 1] = strides[axis] * shape[axis]);
        let bytes = &data[info.data_offsets.0..info.data_offsets.1];
        // SAFETY: the header's shapes match its offsets, and inference never writes to weights.
        Ok((name, unsafe { Tensor::f_from_blob(bytes.as_ptr(), &shape, &strides, Kind::Float, Device::Cpu) }?))
    };
    Ok((header.tensors().into_iter().map(map_tensor).collect::<Result<_>>()?, Some(mapping)))
}
