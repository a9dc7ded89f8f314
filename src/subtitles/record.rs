//! The provenance of lipread's output files. SRT has no comments, so the record is a hidden sidecar
//! file next to the output. It contains the output's hash, so an edited output no longer matches it.

use std::ffi::OsString;
use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::files::{self, AtomicFile};

/// How one output file was produced. The field names are the keys of the released `.lipread` format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The video's path, relative to the output's directory.
    pub video: String,
    /// A fingerprint of the video's content.
    pub video_mark: String,
    /// The model's name.
    pub model: String,
    /// The hash of the model file.
    pub model_hash: String,
    /// The recognition options that were given.
    pub options: Vec<String>,
    /// The number of recognised words.
    pub words: usize,
    /// The duration of unrecognised speech.
    pub unread_seconds: f64,
    /// The hash of the output file.
    pub output_hash: String,
}

/// Returns `.NAME.lipread` in the directory of `output`, whose file name is `NAME`.
pub fn get_sidecar_path(output: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(output.file_name().unwrap_or_default());
    output.with_file_name(name).with_added_extension("lipread")
}

fn hash_file(path: &Path) -> Result<String> {
    let hash = files::hash_contents(files::open_regular_file(path, u64::MAX)?);
    Ok(format!("{:032x}", hash.map_err(|cause| Error::from_read_cause(path, &cause))?))
}

/// Whether `kind` means that no file exists at the path, which includes a name that is too long.
fn is_missing_file(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename)
}

impl Provenance {
    /// Loads the records of `output`, newest first, whether or not it has been modified since.
    /// The result is empty if there is no sidecar file.
    ///
    /// # Errors
    /// If the sidecar file exists but cannot be read or parsed.
    pub fn load_all(output: &Path) -> Result<Vec<Self>> {
        let path = get_sidecar_path(output);
        match files::open_regular_file(&path, u64::MAX) {
            Err(Error::Read { kind, .. }) if is_missing_file(kind) => Ok(Vec::new()),
            file => serde_json::from_reader(BufReader::new(file?))
                .map_err(|cause| Error::InvalidProvenance { path, reason: cause.to_string() }),
        }
    }

    /// Returns the record whose `output_hash` matches `output`, or `None` if `output` is missing,
    /// was not written by lipread or has been modified.
    ///
    /// # Errors
    /// If `output` has a sidecar file, and either file cannot be read or the sidecar cannot be parsed.
    pub fn find_matching(output: &Path) -> Result<Option<Self>> {
        let records = if output.is_file() { Self::load_all(output)? } else { Vec::new() };
        if records.is_empty() {
            return Ok(None);
        }
        let hash = hash_file(output)?;
        Ok(records.into_iter().find(|record| record.output_hash == hash))
    }

    /// Writes this record, then commits `file` to its path, `output`. The sidecar keeps the record of the
    /// file being replaced, so that a kill between the two steps leaves no output without a record.
    /// An invalid sidecar file is replaced.
    pub fn commit_output(self, file: AtomicFile, output: &Path) -> Result<()> {
        let output_hash = hash_file(file.get_fd_path().as_ref())
            .map_err(|cause| Error::from_write_cause(output, &std::io::Error::other(cause)))?;
        let records: Vec<_> = std::iter::once(Self { output_hash, ..self })
            .chain(Self::find_matching(output).unwrap_or_default())
            .collect();
        let path = get_sidecar_path(output);
        let json =
            serde_json::to_vec_pretty(&records).map_err(|cause| Error::from_write_cause(&path, &cause.into()))?;
        files::write_atomically(&path, &json)?;
        file.commit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An output of `lipread-subtitle --min-confidence 0.02` at commit 0945044, next to its sidecar file.
    const RELEASED_OUTPUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/records/drawn-presenter.srt");

    #[test]
    fn a_released_record_loads_and_matches_its_output() {
        let expected = Provenance {
            video: "drawn-presenter.mp4".into(),
            video_mark: "1fa15e97c056efd790a93aa84b8b7581".into(),
            model: "grid".into(),
            model_hash: "4d14ca7784c3049943dfbbb1d3ed122a".into(),
            options: vec!["min-confidence=0.02".into()],
            words: 18,
            unread_seconds: 0.0,
            output_hash: "2c27957ed760495cea1ec75bcf15587b".into(),
        };
        let output = Path::new(RELEASED_OUTPUT);
        let records = Provenance::load_all(output).unwrap();
        assert_eq!(records, std::slice::from_ref(&expected));
        assert_eq!(Provenance::find_matching(output).unwrap(), Some(expected));
        assert_eq!(serde_json::to_vec_pretty(&records).unwrap(), std::fs::read(get_sidecar_path(output)).unwrap());
    }

    #[test]
    fn a_missing_sidecar_is_not_an_error() {
        let output = Path::new(RELEASED_OUTPUT);
        for path in [output.with_extension("vtt"), output.join("child.srt"), output.with_file_name("x".repeat(250))] {
            assert_eq!(Provenance::load_all(&path).unwrap(), []);
        }
    }

    #[test]
    fn an_invalid_sidecar_is_an_error_until_the_output_is_replaced() {
        let directory = support::TempDirectory::default();
        let output = directory.join("a.srt");
        std::fs::copy(RELEASED_OUTPUT, &output).unwrap();
        let released = std::fs::read_to_string(get_sidecar_path(RELEASED_OUTPUT.as_ref())).unwrap();
        for contents in ["", &released[..100], &released.replace("video_mark", "renamed_key")] {
            std::fs::write(get_sidecar_path(&output), contents).unwrap();
            let error = Provenance::find_matching(&output).unwrap_err().to_string();
            assert!(error.contains(".a.srt.lipread"), "{error}");
        }
        Provenance::default().commit_output(AtomicFile::new(&output).unwrap(), &output).unwrap();
        assert!(Provenance::find_matching(&output).unwrap().is_some());
    }
}
