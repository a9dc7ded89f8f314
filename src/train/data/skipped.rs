//! The clips that were excluded from a corpus, with the reasons.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::{Result, bail};

/// The maximum number of locations logged per reason. The CSV lists all of them.
const MAX_LISTED_LOCATIONS: usize = 5;

/// Prevents formula injection through `path`: a spreadsheet evaluates a cell that starts with one of these characters.
pub fn escape_formula(path: &str) -> String {
    if path.starts_with(['=', '+', '-', '@']) { format!("./{path}") } else { path.into() }
}

/// Collects exclusions while a corpus is loaded and cropped.
#[derive(Default)]
pub struct SkippedClips {
    locations_by_reason: BTreeMap<String, Vec<String>>,
    /// Errors from files that could not be loaded. Each message names its file.
    errors: Vec<String>,
}

impl SkippedClips {
    /// Records a clip that loaded but is unsuitable for `reason`.
    pub fn add_clip(&mut self, location: impl Display, reason: impl Display) {
        self.locations_by_reason.entry(format!("{reason:#}")).or_default().push(location.to_string());
    }

    /// Records a file that could not be loaded. `error` must name it.
    pub fn add_error(&mut self, error: anyhow::Error) {
        self.errors.push(format!("{error:#}"));
    }

    /// Fails if any file could not be loaded. For evaluation, where omitting a clip would change the score.
    pub fn ensure_no_errors(&self) -> Result<()> {
        match self.errors.as_slice() {
            [] => Ok(()),
            [only] => bail!("{only}"),
            [first, others @ ..] => bail!("{first} ({} more files cannot be loaded)", others.len()),
        }
    }

    fn format_lines(&self) -> impl Iterator<Item = String> {
        let format_line = |(reason, locations): (&String, &Vec<String>)| {
            let omitted_count = locations.len().saturating_sub(MAX_LISTED_LOCATIONS);
            let suffix = if omitted_count > 0 { format!(" and {omitted_count} more") } else { String::new() };
            format!("{}{suffix}: {reason}", locations[..locations.len() - omitted_count].join(", "))
        };
        self.locations_by_reason.iter().map(format_line).chain(self.errors.iter().cloned())
    }

    /// Logs one warning per reason and per error.
    pub fn log_warnings(&self) {
        self.format_lines().for_each(|line| tracing::warn!("skipping {line}"));
    }

    /// Formats the first exclusions as the suffix of an error message.
    pub fn format_causes(&self) -> String {
        self.format_lines().take(2 * MAX_LISTED_LOCATIONS).map(|line| format!("\n  skipped {line}")).collect()
    }

    /// Serialises every location with its reason.
    pub fn to_csv(&self) -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(["reason", "place"])?;
        for (reason, locations) in &self.locations_by_reason {
            locations.iter().try_for_each(|location| writer.write_record([reason, &escape_formula(location)]))?;
        }
        self.errors
            .iter()
            .try_for_each(|error| writer.write_record(["the file cannot be loaded", &format!("({error})")]))?;
        Ok(writer.into_inner()?)
    }

    pub fn is_empty(&self) -> bool {
        self.locations_by_reason.is_empty() && self.errors.is_empty()
    }
}
