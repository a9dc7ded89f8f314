//! libtest cannot skip a test at run time, so this attribute decides at compile time.

use std::env::var_os;
use std::path::{Path, PathBuf};

use proc_macro::TokenStream;

const AUDIO_MODELS: [&str; 2] = ["models--nvidia--parakeet-tdt-0.6b-v3", "models--nvidia--parakeet-ctc-0.6b"];
/// A change of one of these makes Cargo recompile the tests.
const VARIABLES: [&str; 4] = ["LIPREAD_REQUIRE_TEST_DATA", "LIPREAD_TEST_DATA", "HF_HUB_CACHE", "HF_HOME"];

fn has_clips() -> bool {
    let repository_root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    repository_root.join(var_os("LIPREAD_TEST_DATA").unwrap_or("../shared".into())).join("grid/val.tsv").exists()
}

fn has_audio_models() -> bool {
    let get_path = |name, suffix| Some(PathBuf::from(var_os(name)?).join(suffix));
    let hub_cache = get_path("HF_HUB_CACHE", "")
        .or_else(|| get_path("HF_HOME", "hub"))
        .or_else(|| get_path("XDG_CACHE_HOME", "huggingface/hub"))
        .or_else(|| get_path("HOME", ".cache/huggingface/hub"));
    hub_cache.is_some_and(|cache| AUDIO_MODELS.iter().all(|model| cache.join(model).join("refs/main").exists()))
}

/// Marks a test as ignored if one of its resources is absent, unless `LIPREAD_REQUIRE_TEST_DATA` is set.
/// The resources are `clips` and `audio_models`. Put it above `#[test]`.
#[proc_macro_attribute]
pub fn requires(resources: TokenStream, test: TokenStream) -> TokenStream {
    let reason = resources.to_string().split(',').find_map(|resource| match resource.trim() {
        "clips" => (!has_clips()).then_some("needs the real clips in LIPREAD_TEST_DATA"),
        "audio_models" => (!has_audio_models()).then_some("needs the audio models: run make audio-models"),
        other => panic!("expected clips or audio_models, got {other}"),
    });
    let mut prefix = VARIABLES.map(|name| format!("const _: Option<&str> = option_env!({name:?});")).concat();
    if let Some(reason) = reason.filter(|_| var_os("LIPREAD_REQUIRE_TEST_DATA").is_none()) {
        prefix += &format!("#[ignore = {reason:?}]");
    }
    prefix.parse::<TokenStream>().expect("the prefix is valid Rust").into_iter().chain(test).collect()
}
