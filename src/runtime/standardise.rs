//! Mean and variance normalisation of pixel values.

/// Normalises `values` to mean 0 and, unless they are nearly constant, standard deviation 1.
pub(crate) fn standardise(values: &mut [f32]) {
    let count = values.len() as f32;
    let mean = sum_terms(values, |value| value) / count;
    let variance = sum_terms(values, |value| (value - mean) * (value - mean)) / count;
    // The variance floor, in grey levels squared, limits the amplification of noise in a uniform image.
    let scale = (variance + 2.0).sqrt().recip();
    values.iter_mut().for_each(|value| *value = (*value - mean) * scale);
}

/// Sums with eight accumulators, which vectorises; the compiler may not reorder a sequential float sum.
fn sum_terms(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let (chunks, rest) = values.as_chunks::<8>();
    let mut lanes = [0.0; 8];
    for chunk in chunks {
        lanes.iter_mut().zip(chunk).for_each(|(lane, &value)| *lane += term(value));
    }
    lanes.into_iter().chain(rest.iter().map(|&value| term(value))).sum()
}
