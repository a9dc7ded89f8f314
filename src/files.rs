//! Directory traversal, text input, and atomic writes, after which a crash leaves the old file or the new one.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::error::{Error, Result};

#[rustfmt::skip]
const VIDEO_EXTENSIONS: [&str; 19] = [
    "3gp", "asf", "avi", "dv", "flv", "m2ts", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "mts", "mxf", "ogv", "ts",
    "vob", "webm", "wmv",
];
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// Whether `path` has the extension of a video container.
pub fn is_video(path: &Path) -> bool {
    path.extension().is_some_and(|extension| VIDEO_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// Yields every file under `directory`, sorted by name. Hidden entries are skipped, such as
/// the `._clip.mp4` that macOS creates next to a clip.
pub fn walk_directory(directory: &Path) -> impl Iterator<Item = Result<PathBuf>> {
    let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
    let entries = walkdir::WalkDir::new(directory).follow_links(true).sort_by_file_name().into_iter();
    entries.filter_entry(move |entry| entry.depth() == 0 || !is_hidden(entry.file_name())).filter_map(move |entry| {
        match entry {
            Ok(entry) => (!entry.file_type().is_dir()).then(|| Ok(entry.into_path())),
            // The target of a symlink loop is an ancestor, which is already being traversed.
            Err(error) if error.loop_ancestor().is_some() => None,
            // A dangling symlink is yielded as a file, so that it causes an error only if it is opened.
            Err(error) if error.path().is_some_and(|path| !path.is_dir()) => error.path().map(|path| Ok(path.into())),
            Err(error) => {
                let path = error.path().unwrap_or(directory).to_owned();
                Some(Err(Error::from_read_cause(path, &error.into_io_error()?)))
            }
        }
    })
}

/// The XXH3-128 hash of the remaining bytes of `file`.
pub fn hash_contents(mut file: impl Read) -> io::Result<u128> {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    io::copy(&mut file, &mut hasher)?;
    Ok(hasher.digest128())
}

/// Opens a regular file of at most `max_bytes` bytes.
pub fn open_regular_file(path: &Path, max_bytes: u64) -> Result<File> {
    let open = || {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("the path is not a file"));
        }
        if metadata.len() > max_bytes {
            let reason = format!("the file is larger than {} MB: {} bytes", max_bytes >> 20, metadata.len());
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, reason));
        }
        File::open(path)
    };
    open().map_err(|cause| Error::from_read_cause(path, &cause))
}

/// Reads a text file as UTF-8, or in the encoding that its byte order mark specifies.
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    open_regular_file(path, MAX_TEXT_BYTES)?
        .read_to_end(&mut bytes)
        .map_err(|cause| Error::from_read_cause(path, &cause))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    anyhow::ensure!(!is_malformed && !text.contains('\0'), "{} is not UTF-8 text", path.display());
    Ok(text.into_owned())
}

/// A file that appears at its path only on [`commit`](Self::commit). Until then it is unnamed, if the
/// file system supports that, so that even SIGKILL leaves no temporary file.
pub struct AtomicFile {
    file: AtomicWriteFile,
    path: PathBuf,
}

impl AtomicFile {
    /// Creates the parent directories of `path`, and a temporary file for it.
    pub fn new(path: &Path) -> Result<Self> {
        let open = || {
            if path.is_dir() {
                return Err(io::Error::new(io::ErrorKind::IsADirectory, "the path is a directory"));
            }
            std::path::absolute(path)?.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            AtomicWriteFile::options().read(true).open(path)
        };
        Ok(Self { file: open().map_err(|cause| Error::from_write_cause(path, &cause))?, path: path.into() })
    }

    /// Appends `bytes` to the temporary file.
    pub fn write_all(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|cause| Error::from_write_cause(&self.path, &cause))
    }

    /// A path through which this process can open the temporary file.
    pub fn get_fd_path(&self) -> String {
        format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(self.file.as_file()))
    }

    /// Atomically moves the temporary file to its path, replacing any file there.
    pub fn commit(self) -> Result<()> {
        self.file.commit().map_err(|cause| Error::from_write_cause(&self.path, &cause))
    }
}

/// Writes `bytes` to `path` through an [`AtomicFile`].
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = AtomicFile::new(path)?;
    file.write_all(bytes)?;
    file.commit()
}

/// Returns an error if [`write_atomically`] could not create `path`.
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) fn check_writable(path: &Path) -> Result<()> {
    AtomicFile::new(path).map(drop)
}

/// Identifies a file without reading it. Rewriting or replacing the file changes it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct FileIdentity {
    device: u64,
    inode: u64,
    size: u64,
    /// Seconds and nanoseconds.
    mtime: (i64, i64),
    ctime: (i64, i64),
}

impl FileIdentity {
    pub fn from_file(file: &File) -> std::io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.size(),
            mtime: (metadata.mtime(), metadata.mtime_nsec()),
            ctime: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}
