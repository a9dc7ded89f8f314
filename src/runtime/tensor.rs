//! Tensor layout and transfer helpers.

use tch::{Device, Kind, Tensor};

/// Converts an `[N, C, ...]` tensor to the channels-last memory format, which convolutions preserve.
pub(crate) fn to_channels_last(tensor: &Tensor) -> Tensor {
    tensor.movedim(1, -1).contiguous().movedim(-1, 1)
}

/// Copies the elements of `tensor` to the host as fp32, in row-major order.
pub fn to_floats(tensor: &Tensor) -> Vec<f32> {
    let tensor = tensor.to_device(Device::Cpu).to_kind(Kind::Float).contiguous();
    let mut values = vec![0.0; tensor.numel()];
    tensor.copy_data(&mut values, tensor.numel());
    values
}
