//! Hashes a model file while it is parsed.

use std::io::{self, Read};

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use crate::model::Model;

struct HashingReader<R> {
    inner: R,
    hasher: Xxh3,
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..byte_count]);
        Ok(byte_count)
    }
}

/// Parses `file`, and in the same pass computes its [`hash_contents`](crate::files::hash_contents).
pub fn parse_and_hash(file: impl Read) -> Result<(Model, u128)> {
    let mut reader = HashingReader { inner: file, hasher: Xxh3::new() };
    let model = Model::parse(&mut reader)?;
    // The hash includes any bytes after the last tensor.
    io::copy(&mut reader, &mut io::sink())?;
    Ok((model, reader.hasher.digest128()))
}
