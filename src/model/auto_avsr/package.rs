//! The forms in which checkpoints are published: one `.pth` file, or `model.pth` with ESPnet's `model.json`.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use pytorch_reader::PytorchReader;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::files;
use crate::model::MAX_FILE_BYTES;
use crate::tokenizer::token_list::normalise_tokens;

const WEIGHTS_FILE: &str = "model.pth";
const CONFIG_FILE: &str = "model.json";
const MAX_CONFIG_BYTES: u64 = 16 << 20;
/// The settings that change a network's output but not its tensors: the key, ESPnet's default, and the supported value.
const REQUIRED_SETTINGS: [(&str, &str, &str); 3] = [
    ("rel_pos_type", "legacy", "latest"),
    ("transformer_encoder_attn_layer_type", "rel_mha", "rel_mha"),
    ("relu_type", "swish", "swish"),
];

/// A checkpoint's tensors, with the training arguments of its `model.json` if it has one.
pub struct Package {
    pub reader: PytorchReader,
    arguments: Option<Value>,
    /// The checkpoint that was extracted from an archive. `reader` loads its tensors on demand.
    _extracted: Option<NamedTempFile>,
}

impl Package {
    /// Opens a checkpoint, or a ZIP archive or directory that holds `model.pth`.
    pub fn open(path: &Path) -> Result<Self> {
        let path = &if path.is_dir() { path.join(WEIGHTS_FILE) } else { path.into() };
        let file = files::open_regular_file(path, u64::MAX)?;
        ensure!(file.metadata()?.len() > 0, "the file is empty");
        // A checkpoint is itself a ZIP archive, with other entries.
        let (extracted, config) = if let Ok(mut archive) = zip::ZipArchive::new(file)
            && let Some(weights_index) = find_entry(&archive, WEIGHTS_FILE)
        {
            let config_index = find_entry(&archive, CONFIG_FILE);
            let read_config =
                |index| anyhow::Ok(std::io::read_to_string(archive.by_index(index)?.take(MAX_CONFIG_BYTES))?);
            let config = config_index.map(read_config).transpose()?;
            let mut extracted = NamedTempFile::new()?;
            std::io::copy(&mut archive.by_index(weights_index)?.take(MAX_FILE_BYTES), &mut extracted)
                .with_context(|| format!("cannot extract {WEIGHTS_FILE} to {}", extracted.path().display()))?;
            (Some(extracted), config)
        } else {
            let config_path = Some(path.with_extension("json")).filter(|path| path.is_file());
            (None, config_path.as_deref().map(files::read_text).transpose()?)
        };
        let reader = PytorchReader::new(extracted.as_ref().map_or(path.as_path(), NamedTempFile::path));
        Ok(Self {
            reader: reader.context("the file is truncated, corrupt or not a PyTorch checkpoint")?,
            arguments: config.as_deref().map(parse_arguments).transpose().context("unsupported model.json")?,
            _extracted: extracted,
        })
    }

    /// Returns the vocabulary in `model.json`, which only a character model has.
    pub fn parse_vocabulary(&self) -> Result<Vec<String>> {
        let has_characters = |arguments: &&Value| arguments["labels_type"].as_str().is_none_or(|kind| kind == "char");
        let arguments = self.arguments.as_ref().filter(has_characters);
        let Some(list) = arguments.and_then(|arguments| arguments["char_list"].as_array()) else {
            bail!("the checkpoint has no character list: give the token list that it was trained with as --units");
        };
        match list.iter().map(Value::as_str).collect::<Option<Vec<_>>>().as_deref() {
            Some(["<blank>", "<unk>", tokens @ .., "<eos>"]) => Ok(normalise_tokens(tokens)),
            _ => bail!("char_list in {CONFIG_FILE} must begin with <blank> and <unk>, and end with <eos>"),
        }
    }
}

fn find_entry(archive: &zip::ZipArchive<std::fs::File>, file_name: &str) -> Option<usize> {
    archive.file_names().position(|name| name.is_ok_and(|name| name.rsplit('/').next() == Some(file_name)))
}

/// Parses `arguments` or `[input width, output width, arguments]`.
fn parse_arguments(json: &str) -> Result<Value> {
    let config: Value = serde_json::from_str(json.trim_start_matches('\u{feff}'))?;
    let arguments = if config.is_array() { &config[2] } else { &config };
    for (key, default, supported) in REQUIRED_SETTINGS {
        let value = arguments[key].as_str().unwrap_or(default);
        ensure!(value == supported, "{key} must be \"{supported}\", got \"{value}\"");
    }
    Ok(arguments.clone())
}
