//! Model files and recipes of earlier releases must keep their meaning. The fixtures are frozen.
//!
//! | Fixture | Source |
//! |---|---|
//! | `models/format-1.safetensors` | `fit` of the format 1 release, on the sample clip |
//! | `models/grid-conformer.safetensors` | `fit` of `grid-conformer.toml`, as committed at 8d65f9f (format 2) |
//! | `models/format-3.safetensors` | `models/grid.safetensors` at 0945044 |
//! | `recipes/*.toml` | `models/grid{,-lfs,-words,-conformer}.toml` at 0945044 |

use lipread::model::Model;
use lipread::train::recipe::Recipe;
use serde_json::{Value, json};
use support::TempDirectory;
use support::commands::{create_command, run_successfully};

use crate::streaming::transcribe_sample;

const FORMAT_2_MODEL: &str = "models/grid-conformer.safetensors";

fn get_fixture_path(name: &str) -> String {
    support::get_repository_root().join("tests").join(name).to_str().unwrap().to_owned()
}

/// Converts via text, so that an `f32` equals the decimal number it was parsed from.
fn to_json(value: &impl serde::Serialize) -> Value {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

/// Every key of `expected` must have the same value in `actual`. Integers equal floats of the same value.
fn assert_contains_values(actual: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(entries) => {
            for (key, expected) in entries {
                assert_contains_values(&actual[key], expected, &format!("{path}/{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(items.len()), "the length of {path}");
            for (index, expected) in items.iter().enumerate() {
                assert_contains_values(&actual[index], expected, &format!("{path}/{index}"));
            }
        }
        Value::Number(number) => assert_eq!(actual.as_f64(), number.as_f64(), "{path}"),
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

fn open_model(name: &str, expected_metadata: Value) -> Model {
    let model = Model::open(&get_fixture_path(name)).unwrap();
    assert_contains_values(&to_json(&model.metadata), &expected_metadata, name);
    model
}

#[test]
fn format_1_model_transcribes_the_sample_clip() {
    let expected_metadata = json!({
        "format": 1,
        "crops": [{ "region": "mouth", "size": 24, "span": 0.9 }],
        "architecture": { "kind": "compact", "input": "changes", "width": 32 },
        "units": "words",
        "training": { "clips": 1, "epoch": 150 },
    });
    let model = open_model("models/format-1.safetensors", expected_metadata);
    assert_eq!(transcribe_sample(&model), presenter::SAMPLE_SENTENCES.join(" "));
}

#[test]
fn format_2_model_opens_with_its_metadata() {
    let expected_metadata = json!({
        "format": 2,
        "crops": [{ "region": "mouth", "size": 48, "span": 0.92 }],
        "architecture": { "kind": "conformer", "width": 96, "heads": 4 },
        "units": "pieces",
        "training": { "clips": 882, "speakers": 6, "epoch": 17, "epochs": 18 },
    });
    open_model(FORMAT_2_MODEL, expected_metadata);
}

/// This model does not recognise the synthetic presenter of the sample clip.
#[support::requires(clips)]
#[test]
fn format_2_model_transcribes_a_grid_clip() {
    let directory = TempDirectory::default();
    let clip = support::get_test_data_directory().join("grid/s1/bbaf2n.mp4");
    let list = directory.write("clips.tsv", format!("video\ttext\n{}\tbin blue at f two now\n", clip.display()));
    let mut command = create_command(env!("CARGO_BIN_EXE_lipread-train"));
    command.arg("eval").arg(get_fixture_path(FORMAT_2_MODEL)).arg(list);
    command.args(["--json", "--device", "cpu", "--threads", "1", "--cache"]).arg(directory.join("cache"));
    let report: Value = serde_json::from_str(&run_successfully(&mut command)).unwrap();
    assert_eq!(report["wer"].as_f64(), Some(0.0), "{report}");
}

#[test]
fn format_3_model_transcribes_the_sample_clip() {
    let expected_metadata = json!({
        "format": 3,
        "architecture": { "kind": "compact", "input": "flow", "width": 192 },
        "decoding": { "fragment_penalty": 16, "neutral_fit": 0.05, "prompt_evidence": 0.8, "patient_words": 3 },
        "training": { "clips": 1042, "speakers": 7, "epoch": 51, "epochs": 56 },
    });
    let model = open_model("models/format-3.safetensors", expected_metadata);
    assert_eq!(transcribe_sample(&model), presenter::SAMPLE_SENTENCES.join(" "));
}

#[test]
fn released_recipes_keep_their_explicit_values_and_defaults() {
    // For each architecture, the released defaults of keys that its recipe omits.
    let expected_defaults = [
        (
            "compact",
            json!({
                "units": "words",
                "decoding": { "beam_width": 24, "decision_frames": 6 },
                "training": { "seed": 1, "batch": 4, "row_frames": 128, "optimizer": "muon", "schedule": "linear" },
                "augment": { "strength": 1, "splice": 0.5, "reversed": 0.07, "babble": 0.05, "still": 0.04 },
                "adaptation": { "minutes": 10, "batch": 4, "learning_rate": 0.0005 },
            }),
        ),
        (
            "lfs",
            json!({
                "crops": [{ "span": 1 }, { "span": 1 }, { "span": 1 }],
                "decoding": { "fragment_penalty": 12, "unknown_penalty": 6 },
                "training": { "weight_decay": 0.1, "label_smoothing": 0.03, "speaker_balance": 0.7 },
            }),
        ),
        ("words", json!({ "training": { "accumulate": 1, "speaker_habits": false }, "adaptation": { "keep": 0.4 } })),
        ("conformer", json!({ "decoding": { "grammar": [] }, "training": { "learning_rate": 0.003, "freeze": [] } })),
    ];
    for (kind, defaults) in expected_defaults {
        let path = get_fixture_path(&format!("recipes/{kind}.toml"));
        let recipe = to_json(&Recipe::open(&path).unwrap());
        let mut explicit: Value = toml::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
        if let Some(crop) = explicit.as_object_mut().unwrap().remove("crop") {
            explicit["crops"] = json!([crop]);
        }
        assert_eq!(recipe["architecture"]["kind"], kind);
        assert_contains_values(&recipe, &explicit, kind);
        assert_contains_values(&recipe, &defaults, kind);
    }
}
