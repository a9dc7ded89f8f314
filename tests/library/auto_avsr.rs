//! Compares with the Auto-AVSR reference implementation: its outputs for seeded weights, and its crops.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use glam::{Affine2, Vec2};
use lipread::compute::Compute;
use lipread::decode::{BiasingScorer, Emissions, search_joint};
use lipread::face::{FaceNetworks, Tracker, TrackerSettings};
use lipread::model::Model;
use lipread::nets::{ForwardContext, Parameters};
use lipread::roi::{Plane, SamplingGrid};
use lipread::runtime::to_floats;
use lipread::train::recipe::Recipe;
use support::TempDirectory;
use support::commands::{create_command, run_expecting_failure, run_successfully};
use tch::Tensor;

use crate::{assert_contains, torch_file};

fn get_reference_directory() -> PathBuf {
    support::get_test_data_directory().join("reference/auto-avsr")
}

fn read_tensors(path: PathBuf) -> HashMap<String, Tensor> {
    Tensor::read_safetensors(path).unwrap().into_iter().collect()
}

/// Reproduces the reference's seeded weights, with NumPy's Mersenne Twister.
fn generate_seeded_weights(name: &str, shape: &[usize]) -> Vec<f32> {
    let mut rng = rand_mt::Mt::new(crc32fast::hash(name.as_bytes()));
    let gain = if ["ctc.ctc_lo.weight", "decoder.output_layer.weight"].contains(&name) { 4.0 } else { 1.0 };
    let (centre, bound) = match shape {
        [_, inputs @ ..] if !inputs.is_empty() => (0.0, gain * (3.0 / inputs.iter().product::<usize>() as f64).sqrt()),
        _ if name.ends_with("running_var") || name.ends_with("weight") => (1.0, 0.2),
        _ => (0.0, 0.1),
    };
    let mut sample_uniform =
        || (f64::from(rng.next_u32() >> 5) * 67_108_864.0 + f64::from(rng.next_u32() >> 6)) / 2f64.powi(53);
    (0..shape.iter().product()).map(|_| (centre + bound * (2.0 * sample_uniform() - 1.0)) as f32).collect()
}

/// Writes the reference checkpoint, with each axis length mapped through `resize`.
fn write_checkpoint(reference: &Path, path: &Path, resize: fn(usize) -> usize) {
    torch_file::save_state_dict(path, generate_tensors(reference, resize).into_iter());
}

fn shrink_axis(length: usize) -> usize {
    match length {
        12 => 6,
        64..=512 => length / 16,
        768..=3072 => length / 32,
        _ => length,
    }
}

fn generate_tensors(reference: &Path, resize: fn(usize) -> usize) -> Vec<(String, Vec<usize>, Vec<f32>)> {
    let list = std::fs::read_to_string(reference.join("tensors.tsv")).unwrap();
    let tensor = |line: &str| {
        let (name, shape) = line.split_once('\t').unwrap();
        let shape: Vec<_> = shape.split('x').flat_map(str::parse).map(resize).collect();
        (name.to_owned(), shape.clone(), generate_seeded_weights(name, &shape))
    };
    list.lines().map(tensor).collect()
}

fn create_train_command(directory: &TempDirectory, arguments: &str) -> Command {
    let mut command = create_command(env!("CARGO_BIN_EXE_lipread-train"));
    command.current_dir(directory.join("")).env("XDG_CACHE_HOME", directory.join("")).args(arguments.split(' '));
    command
}

fn create_import_command(directory: &TempDirectory, checkpoint: &str, token_list_path: &Path) -> Command {
    let mut command = create_train_command(directory, &format!("import auto-avsr {checkpoint} --out model --units"));
    command.arg(token_list_path);
    command
}

#[support::requires(clips)]
#[test]
fn imported_network_and_joint_search_match_the_reference() {
    let reference = get_reference_directory();
    let directory = TempDirectory::default();
    write_checkpoint(&reference, &directory.join("full.pth"), |length| length);
    run_successfully(&mut create_import_command(&directory, "full.pth", &reference.join("unigram5000_units.txt")));
    let Model { metadata, tensors } = Model::open(directory.join("model").to_str().unwrap()).unwrap();
    assert_eq!(metadata.architecture, Recipe::open("auto-avsr").unwrap().architecture);

    let expected = read_tensors(reference.join("expected.safetensors"));
    let assert_matches = |actual: &Tensor, name: &str| {
        let error =
            ((actual.squeeze_dim(0) - &expected[name]).abs().max() / expected[name].abs().max()).double_value(&[]);
        // libtorch's `max` propagates NaN, which fails the comparison.
        assert!(error < 1e-3, "{name} has the relative error {error}");
    };
    let network = metadata.build_network(&mut Parameters::for_inference(&tensors, Compute::EXACT)).unwrap();
    let mut input = metadata.architecture.create_feature_extractor(metadata.crops[0]);
    expected["mouth"].narrow(1, 4, 88).narrow(2, 4, 88).unbind(0).iter().for_each(|crop| input.push(to_floats(crop)));
    let features = network
        .forward_front_end(0, input.take_features(Compute::EXACT), &mut ForwardContext::for_full_sequence(0.0))
        .unwrap();
    assert_matches(&features, "frontend");
    let (back_end, mut context) = (&network.back_end, ForwardContext::for_full_sequence(0.0));
    let decoder = back_end.get_attention_decoder().unwrap();
    let encoded = back_end.encode(Some(features), &mut context).unwrap();
    assert_matches(&encoded, "encoder");
    assert_matches(&back_end.compute_output(&encoded).log_probs, "ctc_log_probs");
    let prefix = expected["decoder_prefix"].unsqueeze(0);
    assert_matches(&decoder.create_state(&encoded).forward(&prefix, &context), "decoder_log_probs");
    let mut cached = decoder.create_state(&encoded);
    let steps: Vec<_> = prefix.split(1, 1).iter().map(|token| cached.forward(token, &context)).collect();
    assert_matches(&Tensor::cat(&steps, 1), "decoder_log_probs");

    let emissions = Emissions {
        values: to_floats(&back_end.compute_output(&encoded).log_probs),
        token_count: metadata.output_count(),
    };
    let hypotheses =
        search_joint(decoder.create_state(&encoded), &emissions, &metadata.decoding, &BiasingScorer::default(), 3);
    let expected_hypotheses: Vec<serde_json::Value> =
        serde_json::from_slice(&std::fs::read(reference.join("expected_beam.json")).unwrap()).unwrap();
    assert_eq!(hypotheses.len(), expected_hypotheses.len());
    for (actual, expected) in hypotheses.iter().zip(expected_hypotheses) {
        assert_eq!(expected["tokens"], serde_json::json!([&[5048], &actual.tokens[..], &[5048]].concat()));
        assert!((f64::from(actual.score) - expected["score"].as_f64().unwrap()).abs() < 0.01, "{}", actual.score);
    }
}

#[test]
fn invalid_checkpoint_or_token_list_is_rejected_with_the_cause() {
    let directory = TempDirectory::default();
    let save = |file: &str, names: &[&str]| {
        torch_file::save_state_dict(
            &directory.join(file),
            names.iter().map(|&name| (name.to_owned(), vec![2], vec![0.0; 2])),
        );
    };
    let stem = "frontend.frontend3D.0.weight";
    save("audio", &["frontend.trunk.conv1.weight", "proj_encoder.bias"]);
    save("both", &["encoder.frontend.frontend3D.0.weight", "aux_encoder.frontend.trunk.conv1.weight"]);
    save("front-end", &["encoder.frontend.frontend3D.0.weight"]);
    save("other", &["fc.weight"]);
    save("no-tensors", &[]);
    save("partial", &[stem, "proj_encoder.bias", "ctc.ctc_lo.bias"]);
    directory.write("truncated", &std::fs::read(directory.join("audio")).unwrap()[..300]);
    directory.write("empty", "");
    directory.write("page", "<!DOCTYPE html><title>Sign in to download</title>");
    directory.write("code", "cos\nsystem\n(S'touch ran'\ntR.");
    let token_list_path = directory.write("units", "<unk> 1\nA 2\n");
    for (checkpoint, cause) in [
        ("audio", "got an audio checkpoint"),
        ("both", "got an audio-visual checkpoint"),
        ("front-end", "has only a front end"),
        ("other", "not an Auto-AVSR visual checkpoint"),
        ("no-tensors", "contains no tensors"),
        ("partial", "projection.weight is missing"),
        ("truncated", "the file is truncated"),
        ("empty", "the file is empty"),
        ("page", "not a PyTorch checkpoint"),
        ("code", "cannot import code"),
        ("missing", "No such file"),
    ] {
        assert_contains(
            run_expecting_failure(&mut create_import_command(&directory, checkpoint, &token_list_path)),
            cause,
        );
    }
    for (list, cause) in
        [("<unk> 1\nA 3\n", "expected id 2"), ("A 1\n", "does not begin with"), ("A,1", "expected a token")]
    {
        assert_contains(
            run_expecting_failure(&mut create_import_command(&directory, "other", &directory.write("units", list))),
            cause,
        );
    }
    assert!(!directory.join("model").exists() && !directory.join("ran").exists());
}

#[support::requires(clips)]
#[test]
fn fine_tuning_an_imported_model_of_any_size_preserves_frozen_layers() {
    let reference = get_reference_directory();
    let directory = TempDirectory::default();
    write_checkpoint(&reference, &directory.join("small.pth"), shrink_axis);
    let token_list = std::fs::read_to_string(reference.join("unigram5000_units.txt")).unwrap();
    let truncated_token_list = directory.write("shorter", token_list.lines().take(99).collect::<Vec<_>>().join("\n"));
    assert_contains(
        run_expecting_failure(&mut create_import_command(&directory, "small.pth", &truncated_token_list)),
        "use the token list it was trained with",
    );
    run_successfully(&mut create_import_command(
        &directory,
        "small.pth",
        &directory.write("units", format!("\u{feff}{}\r\n", token_list.replace('\n', "\r\n"))),
    ));

    std::fs::create_dir(directory.join("data")).unwrap();
    presenter::SyntheticClip::new(&["hello there everybody"], 1).save(&directory.join("data/a.mp4")).unwrap();
    std::fs::remove_file(directory.join("data/a.align")).unwrap();
    directory.write("data/a.txt", "Hello there, everybody!");
    let recipe = std::fs::read_to_string(support::get_repository_root().join("models/auto-avsr.toml")).unwrap();
    let changes = [
        ("= 64", "= 4"),
        ("= 768", "= 24"),
        ("heads = 12", "heads = 6"),
        ("= 3072", "= 96"),
        ("row_frames = 250", "row_frames = 90"),
    ];
    let recipe = changes.iter().fold(recipe.replace("0.00005", "0.003"), |recipe, (from, to)| recipe.replace(from, to));
    directory.write("typo.toml", recipe.replace("\"stem\"", "\"steam\""));
    assert_contains(
        run_expecting_failure(&mut create_train_command(
            &directory,
            "fit typo.toml --init model --train data --out tuned",
        )),
        "no layer \"steam\"",
    );
    directory.write("small.toml", recipe);
    assert_contains(
        run_expecting_failure(&mut create_train_command(&directory, "fit small.toml --train data --out tuned")),
        "a model for --init",
    );
    let log =
        create_train_command(&directory, "fit small.toml --init model --train data --epochs 3 --threads 1 --out tuned")
            .output()
            .unwrap()
            .stderr;
    let losses = crate::trainer::parse_losses(&log);
    assert!(losses.len() == 3 && losses[2] < losses[0], "{}", String::from_utf8_lossy(&log));

    let [before, after] = ["model", "tuned"].map(|name| Model::open(directory.join(name).to_str().unwrap()).unwrap());
    assert_eq!(before.metadata.vocabulary, after.metadata.vocabulary);
    let is_unchanged = |name: &str| before.tensors[name].type_as(&after.tensors[name]) == after.tensors[name];
    assert!(
        ["stem.weight", "stem.norm.running_mean", "encoder.1.depthwise.norm.running_var"].into_iter().all(is_unchanged)
    );
    assert!(
        !["encoder.10.mix.weight", "encoder.6.depthwise.norm.running_var", "decoder.output.bias"]
            .into_iter()
            .any(is_unchanged)
    );
}

#[support::requires(clips)]
#[test]
fn older_layout_with_a_character_list_imports_like_the_current_one() {
    let directory = TempDirectory::default();
    let tensors =
        generate_tensors(&get_reference_directory(), |length| if length == 5049 { 7 } else { shrink_axis(length) });
    torch_file::save_state_dict(&directory.join("current.pth"), tensors.iter().cloned());
    run_successfully(&mut create_import_command(
        &directory,
        "current.pth",
        &directory.write("units", "<unk> 1\n\u{13} 2\n▁ 3\nÑ 4\n好 5"),
    ));
    let open_model = || Model::open(directory.join("model").to_str().unwrap()).unwrap();
    let expected = open_model();
    assert_eq!(expected.metadata.vocabulary, ["▁▁", "▁", "ñ", "好"]);

    let older = tensors.into_iter().map(|(name, shape, values)| {
        let name = if name.starts_with("frontend.") { format!("encoder.{name}") } else { name };
        (name.replace("proj_encoder.", "encoder.embed.0."), shape, values)
    });
    let reverse_decoder = ("r_decoder.embed.0.weight".to_owned(), vec![1], vec![f32::NAN]);
    let arguments =
        r#"{"rel_pos_type": "latest", "char_list": ["<blank>", "<unk>", "\u0013", "<space>", "Ñ", "好", "<eos>"]}"#;
    let config = directory.write("older/model.json", format!("[80, 41, {arguments}]"));
    torch_file::save_state_dict(&config.with_extension("pth"), older.chain([reverse_decoder]));
    let mut archive = zip::ZipWriter::new(std::fs::File::create(directory.join("older.zip")).unwrap());
    for name in ["older/model.json", "older/model.pth"] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::copy(&mut std::fs::File::open(directory.join(name)).unwrap(), &mut archive).unwrap();
    }
    archive.finish().unwrap();
    let create_import =
        |checkpoint: &str| create_train_command(&directory, &format!("import auto-avsr {checkpoint} --out model"));
    for checkpoint in ["older.zip", "older", "older/model.pth"] {
        std::fs::remove_file(directory.join("model")).unwrap();
        run_successfully(&mut create_import(checkpoint));
        let actual = open_model();
        assert!(actual.metadata == expected.metadata && actual.tensors == expected.tensors, "{checkpoint}");
    }
    for (arguments, cause) in [
        (arguments.replace("latest", "legacy"), "rel_pos_type must be \"latest\", got \"legacy\""),
        (arguments.replace("rel_pos_type", "other"), "rel_pos_type must be"),
        (arguments.replace('{', r#"{"labels_type": "unigram5000", "#), "as --units"),
        (arguments.replace("<blank>", "a"), "must begin with <blank>"),
    ] {
        std::fs::write(&config, arguments).unwrap();
        assert_contains(run_expecting_failure(&mut create_import("older")), cause);
    }
}

/// The x and y translation in pixels, and the scale change in percent, that best align the centre of
/// the `side` by `side` crop `actual` with `expected`.
fn estimate_misalignment(actual: &[u8], side: usize, expected: &[f32]) -> [f32; 3] {
    let compute_error = |[x, y, percent, degrees]: [f32; 4]| {
        let centre = Vec2::splat(side as f32 / 2.0) + Vec2::new(x, y);
        let transform =
            Affine2::from_scale_angle_translation(Vec2::splat(1.0 + percent / 100.0), degrees.to_radians(), centre);
        let grid = SamplingGrid::new(transform * Affine2::from_translation(Vec2::splat(-48.0)), [96; 2]);
        let differences: Vec<_> =
            Plane::grey(actual, side, side).sample_grid(&grid).iter().zip(expected).map(|(a, b)| a - b).collect();
        let mean = differences.iter().sum::<f32>() / differences.len() as f32;
        differences.iter().map(|difference| (difference - mean).powi(2)).sum::<f32>()
    };
    let mut best = [0.0; 4];
    for step in [2.0, 1.0, 0.5, 0.25, 0.1] {
        let list_neighbours = |from: [f32; 4]| {
            (0..8).map(move |direction| {
                std::array::from_fn(|axis| from[axis] + f32::from(axis == direction / 2) * [step, -step][direction % 2])
            })
        };
        while let Some(better) = list_neighbours(best).find(|&next| compute_error(next) < compute_error(best)) {
            best = better;
        }
    }
    [best[0], best[1], best[2]]
}

/// The reference crops jitter between frames by more than the tolerance, so each clip's mean is compared.
#[support::requires(clips)]
#[test]
fn crops_are_within_1_5_pixels_and_2_percent_of_the_reference() {
    let reference = get_reference_directory();
    let crop_spec = Recipe::open("auto-avsr").unwrap().crops[0].with_margin(20);
    let measure = |(clip, expected): (String, Tensor)| {
        let (mut tracker, mut crops) = (Tracker::new(FaceNetworks::shared(Compute::EXACT).unwrap()), Vec::new());
        let settings = TrackerSettings { crops: [crop_spec].into(), ..Default::default() };
        let video = support::get_test_data_directory().join(format!("grid/{clip}.mp4"));
        let collect_crop = |image: &lipread::roi::Picture, time| {
            crops.push(tracker.track(image, time, &settings)?.faces.remove(0).crops.remove(0));
            Ok(())
        };
        lipread::video::read_video(&video, collect_crop).unwrap();
        let misalignments: Vec<_> = crops
            .iter()
            .step_by(5)
            .zip(expected.unbind(0))
            .map(|(actual, expected)| estimate_misalignment(actual, crop_spec.size, &to_floats(&expected)))
            .collect();
        (
            clip,
            [0, 1, 2].map(|axis| {
                misalignments.iter().map(|misalignment| misalignment[axis]).sum::<f32>() / misalignments.len() as f32
            }),
        )
    };
    let means: Vec<_> = read_tensors(reference.join("mouth_crops.safetensors")).into_iter().map(measure).collect();
    println!("x, y and percent: {means:?}");
    assert!(means.len() == 3 && means.iter().all(|(_, [x, y, percent])| x.hypot(*y) <= 1.5 && percent.abs() <= 2.0));
}
