//! Safetensors files whose metadata is one string under the key `lipread`.

use std::cmp::Reverse;
use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use tch::{Device, Kind, Tensor};

use crate::nets::TensorMap;

const METADATA_KEY: &str = "lipread";
const SUPPORTED_DTYPES: [(Dtype, Kind); 3] =
    [(Dtype::F32, Kind::Float), (Dtype::F16, Kind::Half), (Dtype::U8, Kind::Uint8)];
const CORRUPT_FILE_MESSAGE: &str = "the file is truncated, corrupt or not a safetensors file";
const MAX_HEADER_BYTES: u64 = 100 << 20;
/// A cache line, and the widest vector load.
const ALIGNMENT: usize = 64;

fn read_bytes(file: impl Read, count: u64) -> Result<Vec<u8>> {
    // `count` may come from a corrupt header, so the preallocation is capped.
    let mut bytes = Vec::with_capacity(count.min(MAX_HEADER_BYTES) as usize);
    ensure!(file.take(count).read_to_end(&mut bytes)? as u64 == count, CORRUPT_FILE_MESSAGE);
    Ok(bytes)
}

/// Reads the header of any safetensors file, and returns it with the offset of the tensor data.
pub fn read_header(mut file: impl Read) -> Result<(Metadata, u64)> {
    let length = u64::from_le_bytes(read_bytes(&mut file, 8)?[..].try_into()?);
    ensure!(length <= MAX_HEADER_BYTES, CORRUPT_FILE_MESSAGE);
    Ok((serde_json::from_slice(&read_bytes(file, length)?).context(CORRUPT_FILE_MESSAGE)?, 8 + length))
}

/// Reads the header, and returns the string under `METADATA_KEY` with the header's tensor index.
pub fn read_metadata(file: impl Read) -> Result<(String, Metadata)> {
    let (header, _) = read_header(file)?;
    let metadata = header.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
    Ok((
        metadata
            .cloned()
            .context("lipread did not write this safetensors file: its metadata has no \"lipread\" key")?,
        header,
    ))
}

/// Reads the data after `header` one tensor at a time, so that a large file is not in memory twice.
pub fn read_tensors(mut file: impl Read, header: &Metadata) -> Result<TensorMap> {
    let read_tensor = |name: String| {
        let info = header.info(&name).context(CORRUPT_FILE_MESSAGE)?;
        let Some(&(_, kind)) = SUPPORTED_DTYPES.iter().find(|(dtype, _)| *dtype == info.dtype) else {
            bail!("tensor {name} has the unsupported type {}", info.dtype);
        };
        let shape: Vec<i64> = info.shape.iter().map(|&length| length as i64).collect();
        let bytes = read_bytes(&mut file, (info.data_offsets.1 - info.data_offsets.0) as u64)?;
        Ok((name, Tensor::f_from_data_size(&bytes, &shape, kind)?))
    };
    header.offset_keys().into_iter().map(read_tensor).collect()
}

/// Returns the contents of a safetensors file with `metadata` and `tensors`.
pub fn serialise(metadata: String, tensors: &TensorMap) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    write_aligned(metadata, tensors, |bytes| Ok(file.write_all(bytes)?))?;
    Ok(file)
}

/// Passes the file to `write` one tensor at a time. A tensor whose size is a multiple of
/// `ALIGNMENT` starts at such a multiple, so that it can be used from a memory mapping.
pub fn write_aligned(metadata: String, tensors: &TensorMap, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let count_bytes = |tensor: &Tensor| tensor.numel() * tensor.kind().elt_size_in_bytes();
    let mut tensors: Vec<_> = tensors.iter().collect();
    tensors.sort_by_key(|(_, tensor)| Reverse((count_bytes(tensor) | ALIGNMENT).trailing_zeros()));
    let (mut infos, mut offset) = (Vec::new(), 0);
    for &(name, tensor) in &tensors {
        let &(dtype, _) = SUPPORTED_DTYPES
            .iter()
            .find(|(_, kind)| *kind == tensor.kind())
            .with_context(|| format!("tensor {name} has the unsupported type {:?}", tensor.kind()))?;
        let shape = tensor.size().iter().map(|&length| length as usize).collect();
        infos.push((name.clone(), TensorInfo { dtype, shape, data_offsets: (offset, offset + count_bytes(tensor)) }));
        offset += count_bytes(tensor);
    }
    let mut header = serde_json::to_vec(&Metadata::new(Some([(METADATA_KEY.to_owned(), metadata)].into()), infos)?)?;
    header.resize((8 + header.len()).next_multiple_of(ALIGNMENT) - 8, b' ');
    write(&(header.len() as u64).to_le_bytes())?;
    write(&header)?;
    tensors.into_iter().try_for_each(|(_, tensor)| {
        let mut bytes = vec![0; count_bytes(tensor)];
        tensor.detach().to_device(Device::Cpu).contiguous().copy_data_u8(&mut bytes, tensor.numel());
        write(&bytes)
    })
}
