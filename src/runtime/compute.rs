//! The device and precision in which networks run.

use std::borrow::Borrow;
use std::path::Path;

use anyhow::{Context, ensure};
use once_cell::sync::Lazy;
use tch::{Device, Kind, Tensor};

use crate::error::{Error, Result};
use crate::runtime::kernels::Isa;

/// A device, and the precision and kernels to use on it. Create one with [`Compute::named`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compute {
    pub(crate) device: Device,
    pub(crate) kind: Kind,
    /// Whether inference on a CPU may use lipread's own kernels, including int8.
    pub(crate) uses_kernels: bool,
    /// Whether streams that share a network run as one batch, which is faster only on a GPU.
    pub(crate) uses_batching: bool,
}

impl Compute {
    /// fp32 on the CPU: the reference, whose results are the same on every machine.
    pub const EXACT: Self = Self { device: Device::Cpu, kind: Kind::Float, uses_kernels: false, uses_batching: false };

    /// Selects the device `name` (`auto`, `cpu`, `cuda` or `cuda:N`) with its fastest precision.
    /// `auto` is the first CUDA device if one is available, and otherwise the CPU.
    pub fn named(name: &str) -> Result<Self> {
        let device = match name.trim().to_lowercase().as_str() {
            "auto" => match get_cuda_device(0) {
                Ok(device) => {
                    tracing::info!("device \"auto\" is cuda:0");
                    device
                }
                Err(cause) => {
                    tracing::info!("device \"auto\" is cpu, because {cause}");
                    Device::Cpu
                }
            },
            "cpu" => Device::Cpu,
            "cuda" => get_cuda_device(0)?,
            other => match other.strip_prefix("cuda:").map(str::parse) {
                Some(Ok(index)) => get_cuda_device(index)?,
                _ => return Err(Error::UnknownDevice(name.into())),
            },
        };
        let kind =
            if device.is_cuda() || is_x86_feature_detected!("avx512bf16") { Kind::BFloat16 } else { Kind::Float };
        Ok(Self { device, kind, uses_kernels: !device.is_cuda(), uses_batching: device.is_cuda() })
    }

    /// Sets whether inference on a CPU may use lipread's own kernels, including int8.
    pub fn with_kernels(self, uses_kernels: bool) -> Self {
        Self { uses_kernels, ..self }
    }

    /// Sets whether streams that share a network run as one batch, which is faster only on a GPU.
    pub fn with_batching(self, uses_batching: bool) -> Self {
        Self { uses_batching, ..self }
    }

    /// Selects the dtype for inference with a small network: fp16 on a GPU, and fp32 between the CPU kernels.
    pub(crate) fn with_inference_dtype(self) -> Self {
        match self.device {
            Device::Cpu if self.get_isa().is_some() => Self { kind: Kind::Float, ..self },
            Device::Cuda(_) if self.kind == Kind::BFloat16 => Self { kind: Kind::Half, ..self },
            _ => self,
        }
    }

    /// The instruction set for lipread's own kernels, or `None` if they are not used.
    pub(crate) fn get_isa(&self) -> Option<Isa> {
        Isa::list_supported().next().filter(|_| self.uses_kernels && self.device == Device::Cpu)
    }

    /// The same dtype, in host memory.
    pub(crate) fn with_cpu_device(self) -> Self {
        Self { device: Device::Cpu, ..self }
    }

    /// Converts `tensor` to this dtype and device.
    pub(crate) fn to_device(self, tensor: &Tensor) -> Tensor {
        tensor.to_kind(self.kind).to_device(self.device)
    }

    /// Concatenates the host tensors `parts` along the batch axis, and copies them to the device asynchronously.
    pub(crate) fn upload_batch(&self, parts: &[impl Borrow<Tensor>]) -> Tensor {
        let first = parts[0].borrow();
        if !self.device.is_cuda() {
            return if parts.len() == 1 { first.shallow_clone() } else { Tensor::cat(parts, 0) };
        }
        Tensor::cat(parts, 0).pin_memory(self.device).to_device_(self.device, first.kind(), true, false)
    }
}

impl std::fmt::Display for Compute {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match (self.device, self.get_isa()) {
            (Device::Cuda(index), _) => write!(formatter, "cuda:{index}"),
            (_, Some(isa)) => write!(formatter, "cpu ({} kernels)", isa.get_name()),
            (_, None) => write!(formatter, "cpu (libtorch kernels)"),
        }
    }
}

fn get_cuda_device(index: usize) -> Result<Device> {
    // libtorch_cuda is loaded at run time instead of being linked, which keeps the CPU install small.
    static LIBRARY: Lazy<anyhow::Result<libloading::Library>> = Lazy::new(|| {
        let has_driver = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
        ensure!(has_driver, "this machine has no NVIDIA driver");
        // SAFETY: the library belongs to the libtorch already loaded, and is never unloaded.
        unsafe { libloading::Library::new("libtorch_cuda.so") }
            .context("libtorch's CUDA libraries are missing (install with CUDA=1, or Meson's -Dcuda=true)")
    });
    let reason = match &*LIBRARY {
        Ok(_) if index < tch::Cuda::device_count() as usize => return Ok(Device::Cuda(index)),
        Ok(_) => format!("the CUDA device count is {}", tch::Cuda::device_count()),
        Err(cause) => format!("{cause:#}"),
    };
    Err(Error::DeviceUnavailable { index, reason })
}
