//! Operations on log-probabilities that the searches share.

/// Computes `ln(exp(a) + exp(b))` without underflow.
pub fn log_add(a: f32, b: f32) -> f32 {
    let (high, low) = (a.max(b), a.min(b));
    if low == f32::NEG_INFINITY { high } else { high + (low - high).exp().ln_1p() }
}

/// Returns the index of the first maximum of `scores`. Unlike [`top_k_indices`], it does not allocate.
pub fn find_argmax(scores: &[f32]) -> usize {
    (0..scores.len()).fold(0, |best, index| if scores[index] > scores[best] { index } else { best })
}

/// Returns the indices of the `k` highest `scores`, unordered.
pub fn top_k_indices(scores: &[f32], k: usize) -> Vec<usize> {
    let mut indices: Vec<_> = (0..scores.len()).collect();
    if k < indices.len() {
        indices.select_nth_unstable_by(k, |&a, &b| scores[b].total_cmp(&scores[a]));
        indices.truncate(k);
    }
    indices
}
