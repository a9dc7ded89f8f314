//! The top-level modules of the library depend on each other in one direction.

use std::path::{Path, PathBuf};

use regex::Regex;

/// A module may import only those before it.
#[rustfmt::skip]
const LAYERS: [&str; 16] = [
    "error", "types", "files", "tokenizer", "decode", "runtime", "nets", "model", "roi", "face", "audio", "reader",
    "caption", "subtitles", "media", "train",
];
/// The modules in lib.rs that only re-export a layer.
const ALIASES: [(&str, &str); 2] = [("compute", "runtime"), ("video", "media")];

struct SourceFile {
    /// Relative to `src`.
    path: PathBuf,
    layer_index: usize,
    /// The contents without comment lines.
    code: String,
}

fn find_layer_index(name: &str) -> Option<usize> {
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, layer)| layer);
    LAYERS.iter().position(|layer| *layer == name)
}

fn load_sources() -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let load_source = |file: PathBuf| {
        let path = file.strip_prefix(&root).unwrap().to_owned();
        let module = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["bin", "lib"].contains(&module) || path.extension()? != "rs" {
            return None;
        }
        let layer_index = find_layer_index(module).unwrap_or_else(|| panic!("LAYERS lacks the module {module}"));
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        Some(SourceFile { path, layer_index, code })
    };
    let sources: Vec<_> = lipread::files::walk_directory(&root).map(Result::unwrap).filter_map(load_source).collect();
    assert!(sources.len() > LAYERS.len(), "{} has only {} source files", root.display(), sources.len());
    sources
}

/// Returns the first segment of each path in `code` that starts at the crate root, which is `depth` modules up.
fn list_imported_modules(code: &str, depth: usize) -> Vec<String> {
    let paths = Regex::new(&format!(r"\b(?:crate::|(?:super::){{{depth}}})(\w+|\{{[^;]*)")).unwrap();
    let nested_segments = Regex::new(r"::(\w+|\{[^{}]*\})").unwrap();
    let mut modules = Vec::new();
    for captures in paths.captures_iter(code) {
        let first_segments = nested_segments.replace_all(&captures[1], "");
        let names = first_segments.split(|character: char| !character.is_alphanumeric() && character != '_');
        modules.extend(names.filter(|name| !name.is_empty()).map(str::to_owned));
    }
    modules
}

#[track_caller]
fn assert_not_mentioned(pattern: &str, is_checked: impl Fn(&str) -> bool) {
    let regex = Regex::new(pattern).unwrap();
    let is_violation = |source: &SourceFile| is_checked(LAYERS[source.layer_index]) && regex.is_match(&source.code);
    let paths: Vec<_> = load_sources().into_iter().filter(is_violation).map(|source| source.path).collect();
    assert!(paths.is_empty(), "{paths:?} must not match {pattern}");
}

#[test]
fn imports_are_found_in_every_path_syntax() {
    let code = "use crate::nets::Network; use crate::{files, model::{hub, Model}}; use super::super::roi; super::x();";
    assert_eq!(list_imported_modules(code, 2), ["nets", "files", "model", "roi"]);
}

#[test]
fn no_module_imports_a_later_layer() {
    let mut violations = Vec::new();
    for SourceFile { path, layer_index, code } in load_sources() {
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        let is_later = |module: &String| find_layer_index(module).is_some_and(|index| index > layer_index);
        let modules = list_imported_modules(&code, depth).into_iter().filter(is_later);
        violations.extend(modules.map(|module| format!("{} imports {module}", path.display())));
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn errors_types_tokenizers_and_searches_do_not_use_tch() {
    assert_not_mentioned(r"\b(tch|torch_sys)\b", |layer| ["error", "types", "tokenizer", "decode"].contains(&layer));
}

#[test]
fn only_media_and_train_use_gstreamer() {
    assert_not_mentioned(r"\b(gst(_\w+)?|glib)\b", |layer| !["media", "train"].contains(&layer));
}
