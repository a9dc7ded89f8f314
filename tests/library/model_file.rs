//! Saving, loading and validating model files.

use lipread::model::{BUNDLED_MODELS, Description, FORMAT_VERSION, Model};
use lipread::train::recipe::Recipe;
use rand::RngExt;
use support::TempDirectory;

use crate::{assert_contains, create_seeded_generators};

/// Saves the bundled model after `modify`, and returns the error from opening it.
fn get_load_error(modify: impl FnOnce(&mut Model)) -> anyhow::Error {
    let (mut model, directory) = (Model::open("grid").unwrap(), TempDirectory::default());
    modify(&mut model);
    model.save(&directory.join("model")).unwrap();
    Model::open(directory.join("model").to_str().unwrap()).err().unwrap()
}

#[test]
fn bundled_models_are_at_most_8_mb_and_match_their_recipes() {
    for bundled in BUNDLED_MODELS {
        assert!(bundled.weights.len() <= 8 << 20);
        let (model, recipe) = (Model::open(bundled.name).unwrap().metadata, Recipe::open(bundled.name).unwrap());
        let mut expected = recipe.describe_model([]);
        assert!(model.training.epoch == model.training.epochs && model.training.seed == expected.training.seed);
        assert!(model.training.credit.contains("GRID"));
        assert_eq!(model.training.credit.contains("HDTF"), bundled.name != "grid-lfs");
        // Calibration only raises the thresholds.
        let decoding = &mut expected.decoding;
        decoding.prompt_evidence = decoding.prompt_evidence.max(model.decoding.prompt_evidence);
        decoding.patient_evidence = decoding.patient_evidence.max(model.decoding.patient_evidence);
        (expected.training, expected.format) = (model.training.clone(), model.format);
        assert_eq!(expected, model);
    }
}

#[test]
fn save_and_open_preserve_metadata_and_tensors() {
    let (model, directory) = (Model::open("grid").unwrap(), TempDirectory::default());
    model.save(&directory.join("model")).unwrap();
    let reopened = Model::open(directory.join("model").to_str().unwrap()).unwrap();
    assert_eq!(reopened.metadata, Description { format: FORMAT_VERSION, ..model.metadata });
    assert_eq!(reopened.tensors, model.tensors);
}

#[test]
fn invalid_model_is_rejected_with_the_cause() {
    assert_contains(Model::open("no-such").err().unwrap(), "neither a file nor a bundled model (grid");
    assert_contains(Model::open("/").err().unwrap(), "not a file");
    assert_contains(get_load_error(|model| model.metadata.format = FORMAT_VERSION + 1), "newer than this release");
    assert_contains(get_load_error(|model| drop(model.tensors.remove("output.bias"))), "output.bias is missing");
    assert_contains(get_load_error(|model| model.metadata.vocabulary.push("extra".into())), "has shape");
    assert_contains(get_load_error(|model| model.metadata.vocabulary[0] = "two\nlines".into()), "got \"two\\nlines\"");
    assert_contains(
        get_load_error(|model| *model.tensors.get_mut("output.bias").unwrap() *= f64::NAN),
        "output.bias contains NaN",
    );
}

#[test]
fn validation_errors_name_the_key_the_range_and_the_value() {
    let valid = Model::open("grid").unwrap().metadata;
    let assert_rejected = |modify: fn(&mut Description), expected: &str| {
        let mut metadata = valid.clone();
        modify(&mut metadata);
        assert_eq!(metadata.validate().unwrap_err().to_string(), expected);
    };
    assert_rejected(|metadata| metadata.frame_rate = 121, "frame_rate must be in 5..=120, got 121");
    assert_rejected(|metadata| metadata.decoding.beam_width = 0, "decoding.beam_width must be in 1..=1000, got 0");
    assert_rejected(|metadata| metadata.decoding.ctc_weight = 1.5, "decoding.ctc_weight must be in 0.01..=1, got 1.5");
    assert_rejected(
        |metadata| metadata.decoding.neutral_fit = f32::NAN,
        "decoding.neutral_fit must be in 0..=1000, got NaN",
    );
}

#[test]
fn truncated_file_or_corrupt_header_does_not_panic() {
    let bytes = BUNDLED_MODELS[0].weights;
    let header_length = 8 + usize::from(u16::from_le_bytes([bytes[0], bytes[1]]));
    for mut rng in create_seeded_generators(150) {
        let end = if rng.random() { header_length } else { bytes.len() };
        assert_contains(Model::parse(&bytes[..rng.random_range(0..end)]).err().unwrap(), "truncated");
        let mut corrupt = bytes.to_vec();
        corrupt[rng.random_range(0..header_length)] = b"0189-\"{ \xff"[rng.random_range(0..9)];
        if let Ok(model) = Model::parse(&corrupt[..]) {
            model.metadata.validate().unwrap();
        }
    }
}
