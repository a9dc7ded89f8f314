//! Loads ARPA files through the weight cache.

use std::path::Path;
use std::sync::Arc;

use crate::decode::LanguageModel;
use crate::error::{Error, Result};
use crate::files;
use crate::runtime::WeakCache;

impl LanguageModel {
    /// Loads the ARPA file at `path`. Callers share one instance until the file is rewritten or replaced.
    pub fn shared(path: &Path) -> Result<Arc<Self>> {
        static LOADED: WeakCache<files::FileIdentity, LanguageModel> = WeakCache::new();
        let load = || {
            let identity = files::FileIdentity::from_file(&files::open_regular_file(path, u64::MAX)?)?;
            LOADED.get_or_load(identity, || Self::parse(&files::read_text(path)?))
        };
        load().map_err(|cause| {
            cause
                .downcast()
                .unwrap_or_else(|cause| Error::InvalidLanguageModel { path: path.into(), reason: format!("{cause:#}") })
        })
    }
}
