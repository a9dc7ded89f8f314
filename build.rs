//! Sets the rpath, so that the programs and the plugin find libtorch without `LD_LIBRARY_PATH`, and
//! fingerprints the sources that determine the contents of the crop cache.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;

/// The code and weights between a video file and its crop cache entry. Directories are hashed recursively, and a
/// missing path fails the build.
const CROP_PIPELINE_PATHS: &[&str] = &[
    "models/face",
    "src/face",
    "src/media",
    "src/reader/crop_resampler.rs",
    "src/reader/mouth_activity.rs",
    "src/roi",
    "src/runtime",
    "src/train/data/cache",
    "src/types",
];

fn main() -> io::Result<()> {
    println!("cargo:rerun-if-env-changed=DEP_TCH_LIBTORCH_LIB");
    if let Ok(directory) = std::env::var("DEP_TCH_LIBTORCH_LIB") {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{directory}");
    }
    // Only the trainer has a crop cache. Other packages share this script.
    if env!("CARGO_PKG_NAME") == "lipread" && std::env::var_os("CARGO_FEATURE_TRAIN").is_some() {
        CROP_PIPELINE_PATHS.iter().for_each(|path| println!("cargo:rerun-if-changed={path}"));
        let fingerprint = compute_fingerprint(Path::new("."), CROP_PIPELINE_PATHS)?;
        println!("cargo:rustc-env=LIPREAD_CROP_SOURCE_FINGERPRINT={fingerprint:016x}");
    }
    Ok(())
}

/// Hashes the contents of the `.rs` and `.safetensors` files in `paths`, which are relative to `root`.
pub fn compute_fingerprint(root: &Path, paths: &[&str]) -> io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    for path in paths {
        hash_path(&root.join(path), &mut hasher)
            .map_err(|error| io::Error::other(format!("cannot hash {path} of CROP_PIPELINE_PATHS: {error}")))?;
    }
    Ok(hasher.finish())
}

fn hash_path(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    let file_type = path.symlink_metadata()?.file_type();
    let is_source = path.extension().is_some_and(|extension| extension == "rs" || extension == "safetensors");
    if file_type.is_dir() {
        let mut children = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        children.sort();
        children.iter().try_for_each(|child| hash_path(child, hasher))?;
    } else if is_source && path.is_file() {
        std::fs::read(path)?.hash(hasher);
    }
    Ok(())
}
