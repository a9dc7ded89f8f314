//! Executing networks: devices, CPU kernels, batching across streams, the weight cache, and
//! libtorch's errors.

pub(crate) mod batcher;
mod cache;
mod compute;
mod interrupt;
pub(crate) mod kernels;
mod panic;
mod standardise;
mod tensor;
mod threads;

pub(crate) use cache::WeakCache;
pub use compute::Compute;
pub use interrupt::Interrupt;
pub(crate) use interrupt::check_interrupt;
pub use panic::catch_torch_panic;
pub(crate) use standardise::standardise;
pub(crate) use tensor::to_channels_last;
pub use tensor::to_floats;
pub(crate) use threads::default_to_one_thread;
pub use threads::set_thread_count;
