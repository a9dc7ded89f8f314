//! Access to a tensor's memory as slices.

use tch::{Device, Kind, Tensor};

/// Borrows the elements of a contiguous fp32 CPU tensor.
pub fn as_float_slice(tensor: &Tensor) -> &[f32] {
    assert!(tensor.is_contiguous() && tensor.kind() == Kind::Float && tensor.device() == Device::Cpu);
    // SAFETY: the storage holds `numel` contiguous floats, and lives as long as `tensor`.
    unsafe { std::slice::from_raw_parts(tensor.data_ptr().cast(), tensor.numel()) }
}

/// Creates an fp32 CPU tensor of `shape`. `fill` must initialise every element.
pub fn create_tensor_with(shape: [usize; 4], fill: impl FnOnce(&mut [f32])) -> Tensor {
    let tensor = Tensor::empty(shape.map(|length| length as i64), tch::kind::FLOAT_CPU);
    // SAFETY: the tensor is contiguous, and there is no other reference to it.
    fill(unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr().cast(), shape.iter().product()) });
    tensor
}

pub fn get_shape<const N: usize>(tensor: &Tensor) -> [usize; N] {
    <[i64; N]>::try_from(tensor.size()).expect("the tensor must have rank N").map(|length| length as usize)
}
