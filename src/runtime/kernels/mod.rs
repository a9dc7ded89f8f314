//! Convolutions and attention for inference on a CPU, in fp32 and int8, on channels-last tensors.
//!
//! libtorch has no int8 convolution that tch can call, and its per-operation overhead dominates for
//! small networks. These kernels pack their weights once, and skip taps that fall on padding.

mod attention;
mod axis;
mod dense;
mod depthwise;
mod pool;
mod quantise;
mod simd;
mod tensor_access;
#[cfg(test)]
mod tests;
mod tile;

pub use attention::compute_relative_attention;
pub use axis::ConvolutionAxis;
pub use dense::{Dense, Precision};
pub use depthwise::Depthwise;
pub use pool::max_pool;
pub use quantise::to_byte;
pub use simd::Isa;

/// Compiles a function for each SIMD width, and dispatches to the widest that the CPU supports.
macro_rules! vectorised {
    ($function:item) => {
        #[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512dq", "x86_64+avx2"))]
        $function
    };
}
pub(crate) use vectorised;
