//! Random training samples, with geometric, photometric and temporal augmentation.

mod appearance;
mod image;
mod negative;
mod random;
mod sample_plan;
mod sampler;
mod temporal;
mod tone;

pub use random::sample_signed_uniform;
pub use sampler::Sampler;
pub use temporal::apply_time_mask_and_mixup;
