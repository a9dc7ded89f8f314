//! Converts libtorch's exceptions, which tch raises as panics, into errors.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::interrupt::Interrupted;
use crate::error::Error;

/// Precedes libtorch's message in the payload of tch's `unwrap`.
const TORCH_ERROR_PREFIX: &str = "Torch(\"";
const OUT_OF_MEMORY_MARKERS: [&str; 3] = ["out of memory", "ALLOC_FAILED", "allocate memory"];

/// Runs `operation`, and returns a libtorch exception as an [`Error`]. Other panics propagate.
pub fn catch_torch_panic<T, E: From<Error>>(operation: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(|payload| {
        if payload.is::<Interrupted>() {
            return Err(Error::Interrupted.into());
        }
        let message = payload.downcast_ref::<String>().and_then(|text| text.split_once(TORCH_ERROR_PREFIX));
        let Some(reason) = message.and_then(|(_, message)| message.split("\\n").next()) else { resume_unwind(payload) };
        Err(E::from(if OUT_OF_MEMORY_MARKERS.iter().any(|marker| reason.contains(marker)) {
            let summary = reason.split(" Including").next().unwrap_or_default();
            Error::OutOfMemory { is_gpu: reason.contains("CUDA"), reason: summary.into() }
        } else {
            Error::Inference(reason.into())
        }))
    })
}

#[cfg(test)]
mod tests {
    use tch::Tensor;
    use tch::kind::FLOAT_CPU;

    use super::*;

    #[test]
    fn libtorch_exceptions_become_typed_errors() {
        let mismatch = catch_torch_panic(|| Ok(Tensor::zeros([2], FLOAT_CPU) + Tensor::zeros([3], FLOAT_CPU)));
        assert!(matches!(mismatch, Err(Error::Inference(reason)) if reason.contains("size of tensor")));
        let allocation = catch_torch_panic(|| Ok(Tensor::empty([1 << 58], FLOAT_CPU)));
        assert!(matches!(allocation, Err(Error::OutOfMemory { is_gpu: false, .. })));
    }
}
