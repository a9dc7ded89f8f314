//! Numerical comparisons that fail on NaN.

/// The largest element-wise absolute difference. Panics on NaN, on empty input and on unequal lengths.
#[track_caller]
pub fn max_abs_difference(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    assert!(!actual.is_empty(), "there are no values to compare");
    let differences = actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).abs());
    differences.enumerate().fold(0.0, |max, (index, difference)| {
        assert!(!difference.is_nan(), "index {index}: {} cannot be compared with {}", actual[index], expected[index]);
        difference.max(max)
    })
}
