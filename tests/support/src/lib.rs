//! Helpers for the tests and benchmarks. Every function panics on failure, with the cause.

pub mod audio;
pub mod clips;
pub mod commands;
pub mod formats;
pub mod numeric;
pub mod parakeet;
pub mod pipeline;
pub mod words;

use std::path::{Path, PathBuf};

pub use requires::requires;

pub fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// The sample video: the synthetic presenter, without audio.
pub fn get_sample_path() -> PathBuf {
    get_repository_root().join("examples/drawn-presenter.mp4")
}

/// The directory of real clips and reference outputs. Tests that call this need `#[requires(clips)]`.
pub fn get_test_data_directory() -> PathBuf {
    let directory = get_repository_root().join(std::env::var_os("LIPREAD_TEST_DATA").unwrap_or("../shared".into()));
    assert!(directory.join("grid/val.tsv").exists(), "{} has no real clips", directory.display());
    directory
}

/// The `model` property for benchmarks: `LIPREAD_MODEL`, or the default.
pub fn get_benchmark_model_property() -> String {
    format!("model={}", std::env::var("LIPREAD_MODEL").unwrap_or("grid".into()))
}

/// Whether `label` contains one of the command-line filters. Without filters, every label is selected.
pub fn is_benchmark_selected(label: &str) -> bool {
    let filters: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    filters.is_empty() || filters.iter().any(|filter| label.contains(filter))
}

/// A temporary directory that is deleted on drop.
pub struct TempDirectory(tempfile::TempDir);

impl Default for TempDirectory {
    fn default() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

impl TempDirectory {
    pub fn join(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::create_dir_all(self.join(name).parent().unwrap()).unwrap();
        std::fs::write(self.join(name), content).unwrap();
        self.join(name)
    }
}
