//! Range checks for the keys of recipes and model metadata.

use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

/// Fails with `key`, `range` and `value` unless `value` is in `range`. NaN is in no range.
pub fn validate_range<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    ensure!(range.contains(&value), "{key} must be in {}..={}, got {value}", range.start(), range.end());
    Ok(())
}
