//! Finds audio models in Hugging Face's cache, and downloads them into it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError};
use indicatif::ProgressBar;

use super::parakeet::{AudioModel, CONFIG_FILE, FEATURE_FILES, TOKENIZER_FILE, WEIGHTS_FILE, validate_config};
use crate::error::{Error, Result};
use crate::runtime::Compute;

/// A download fails when no byte arrives for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);
const REQUIRED_FILES: [&str; 3] = [CONFIG_FILE, TOKENIZER_FILE, WEIGHTS_FILE];

fn is_hub_id(text: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
    };
    text.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

fn get_repository_directory(id: &str) -> PathBuf {
    hf_hub::resolve_cache_dir().join(format!("models--{}", id.replace('/', "--")))
}

/// Returns `id_or_directory` if it is a directory, and otherwise that id's complete snapshot in the cache.
pub fn find_model(id_or_directory: &str) -> Result<PathBuf> {
    if Path::new(id_or_directory).is_dir() {
        return Ok(id_or_directory.into());
    }
    if !is_hub_id(id_or_directory) {
        let reason = format!("expected a hub id (OWNER/NAME), or a directory with {}", REQUIRED_FILES.join(", "));
        return Err(Error::InvalidSetting { name: "audio-model", value: id_or_directory.into(), reason });
    }
    let repository = get_repository_directory(id_or_directory);
    let commit = std::fs::read_to_string(repository.join("refs/main")).unwrap_or_default();
    let snapshot = repository.join("snapshots").join(commit.trim());
    if REQUIRED_FILES.iter().all(|name| snapshot.join(name).is_file()) {
        return Ok(snapshot);
    }
    Err(Error::ModelNotDownloaded { id: id_or_directory.into(), cache: hf_hub::resolve_cache_dir() })
}

impl AudioModel {
    /// Loads a directory, or a hub id from the local cache. It never uses the network: see [`download_model`].
    pub fn shared(id_or_directory: &str, compute: Compute) -> Result<Arc<Self>> {
        Self::get_or_load(&find_model(id_or_directory)?, compute)
            .map_err(|cause| Error::from_model_cause(id_or_directory, cause))
    }
}

/// Like [`find_model`], but downloads a missing model unless `HF_HUB_OFFLINE` is set. Progress goes
/// to standard error. A model that is in the cache causes no network access.
pub fn download_model(id_or_directory: &str) -> Result<PathBuf> {
    let id = match find_model(id_or_directory) {
        Err(Error::ModelNotDownloaded { id, .. }) => id,
        result => return result,
    };
    download_with_timeout(&id).map_err(|cause| Error::Download { id: id.clone(), reason: format!("{cause:#}") })?;
    find_model(&id)
}

struct DownloadProgress(ProgressBar);

impl ProgressHandler for DownloadProgress {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                self.0.reset();
                self.0.set_length(*total_bytes);
            }
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed.max(self.0.position())));
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, .. }) => {
                self.0.set_position(*bytes_completed);
            }
            _ => {}
        }
    }
}

/// hf-hub has no timeout, so the download runs on a thread that is detached after `STALL_TIMEOUT`.
fn download_with_timeout(id: &str) -> anyhow::Result<()> {
    let cache = hf_hub::resolve_cache_dir();
    let offline = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
    ensure!(
        !["1", "on", "true", "yes"].contains(&offline.as_str()),
        "HF_HUB_OFFLINE is set, and the model is not in {}",
        cache.display()
    );
    eprintln!("Downloading {id} to {}", cache.display());
    let progress_bar = crate::progress_bar("Downloading", 0);
    let (progress, (sender, receiver)) = (Arc::new(DownloadProgress(progress_bar.clone())), channel());
    let owned_id = id.to_owned();
    std::thread::spawn(move || sender.send(download_files(&owned_id, progress)));
    let (mut position, mut last_progress_time) = (0, Instant::now());
    let result = loop {
        match receiver.recv_timeout(Duration::from_secs(1)) {
            Err(RecvTimeoutError::Timeout) if progress_bar.position() != position => {
                (position, last_progress_time) = (progress_bar.position(), Instant::now());
            }
            Err(RecvTimeoutError::Timeout) if last_progress_time.elapsed() < STALL_TIMEOUT => {}
            result => break result.with_context(|| format!("no data arrived for {} s", STALL_TIMEOUT.as_secs())),
        }
    };
    progress_bar.finish_and_clear();
    result.flatten()
}

fn download_files(id: &str, progress: Arc<DownloadProgress>) -> anyhow::Result<()> {
    let directory = get_repository_directory(id);
    std::fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    // A concurrent process blocks on this lock, and then finds the files in the cache.
    let lock = std::fs::File::open(&directory)?;
    let _ = lock.lock();
    let (owner, name) = hf_hub::split_id(id);
    let repository = HFClient::builder().retry_max_attempts(2).build_sync()?.model(owner, name);
    let download = |name: &str| {
        let handler: Arc<dyn ProgressHandler> = progress.clone();
        repository.download_file().filename(name).progress(handler).send()
    };
    let download_all = || {
        // An unsupported model is rejected before its weights are downloaded.
        validate_config(
            download(CONFIG_FILE).context(CONFIG_FILE)?.parent().context("config.json has no parent directory")?,
        )?;
        for name in FEATURE_FILES {
            match download(name) {
                Ok(_) => break,
                Err(HFError::EntryNotFound { .. } | HFError::Forbidden { .. }) => {}
                Err(error) => bail!("{name}: {error}"),
            }
        }
        [TOKENIZER_FILE, WEIGHTS_FILE].into_iter().try_for_each(|name| download(name).map(drop).context(name))
    };
    // hf-hub does not resume partial files, so they are deleted to free the disk space.
    download_all().inspect_err(|_| {
        let blobs = directory.join("blobs").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let partial = blobs.filter(|path| path.extension().is_some_and(|extension| extension == "incomplete"));
        partial.for_each(|path| drop(std::fs::remove_file(path)));
    })
}
