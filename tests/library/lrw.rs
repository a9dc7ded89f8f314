//! Word classification with `lipread-train`, on a mock LRW corpus of the synthetic presenter.

use std::path::{Path, PathBuf};
use std::process::Command;

use lipread::train::data::Split;
use once_cell::sync::Lazy;
use presenter::SyntheticClip;
use serde_json::Value;
use support::TempDirectory;
use support::commands::{create_command, encode_video, run_expecting_failure, run_successfully};

use crate::assert_contains;
use crate::corpus::load_split;

const WORDS: [&str; 3] = ["ABOUT", "FIELD", "MAYOR"];

/// Contains `lrw/WORD/SPLIT/`: two training clips per word, and one clip in each other split.
static MOCK_CORPUS: Lazy<PathBuf> = Lazy::new(|| {
    let (corpus_directory, directory) =
        (Path::new(env!("CARGO_TARGET_TMPDIR")).join("words"), TempDirectory::default());
    let _ = std::fs::remove_dir_all(&corpus_directory);
    for word in WORDS {
        for (number, split) in (1..).zip(["train", "train", "val", "test"]) {
            let synthetic_clip = SyntheticClip::new(&[&format!("so {word} it")], number);
            let presenter::SpokenWord { start, end, .. } = synthetic_clip.speech.words[1];
            synthetic_clip.save(&directory.join("whole.mp4")).unwrap();
            let clip = corpus_directory.join(format!("lrw/{word}/{split}/{word}_{number:05}.mp4"));
            std::fs::create_dir_all(clip.parent().unwrap()).unwrap();
            let first_frame = (start.midpoint(end) * 25.0 - 14.5).round();
            let ffmpeg_options =
                format!("-vf trim=start_frame={first_frame},setpts=N/25/TB,crop=ih:ih,scale=256:256 -frames:v 29");
            let metadata =
                "Disk reference: 1\nChannel: TEST\nProgram start: 2016-01-01 18:00:00 +0000\nClip start: 12.34 seconds";
            std::fs::write(clip.with_extension("txt"), format!("{metadata}\nDuration: {:.2} seconds\n", end - start))
                .unwrap();
            encode_video(&[&directory.join("whole.mp4")], &ffmpeg_options, clip);
        }
    }
    corpus_directory
});

fn create_trainer_command(arguments: &str) -> Command {
    let mut program = create_command(env!("CARGO_BIN_EXE_lipread-train"));
    program
        .current_dir(&*MOCK_CORPUS)
        .env("XDG_CACHE_HOME", MOCK_CORPUS.join("cache"))
        .args(arguments.split_whitespace());
    program
}

/// Writes the LRW recipe to `name`. Each of `overrides` replaces the line with the same key.
fn write_recipe(name: &str, overrides: &[&str]) {
    let get_key = |line: &str| line.split(' ').next().map(str::to_owned);
    let text = std::fs::read_to_string(support::get_repository_root().join("models/lrw.toml")).unwrap();
    let lines = text.lines().map(|line| {
        overrides.iter().find(|replacement| get_key(replacement) == get_key(line)).copied().unwrap_or(line)
    });
    std::fs::write(MOCK_CORPUS.join(name), lines.collect::<Vec<_>>().join("\n")).unwrap();
}

#[test]
fn lrw_is_loaded_by_split_with_centred_words() {
    for (data, split, clip_count) in
        [("lrw", Split::Train, 6), ("lrw", Split::Test, 3), ("lrw/ABOUT/val", Split::Train, 1)]
    {
        let clips = load_split(&MOCK_CORPUS.join(data), split).unwrap();
        let span = &clips[0].spans.as_ref().unwrap()[0];
        assert_eq!((clips.len(), &*clips[0].words), (clip_count, &["about".to_owned()][..]));
        assert!(
            (span.start + span.end - 1.16).abs() < 1e-4 && (0.3..0.45).contains(&(span.end - span.start)),
            "{span:?}"
        );
    }
}

#[test]
fn lrw_metadata_parsing_tolerates_formatting_and_reports_errors() {
    let directory = TempDirectory::default();
    std::fs::create_dir_all(directory.join("ABOUT/test")).unwrap();
    directory.write("ABOUT/test/ABOUT_00001.mp4", "");
    let load_with_metadata = |text: &str| {
        directory.write("ABOUT/test/ABOUT_00001.txt", text);
        load_split(&directory.join(""), Split::Test)
    };
    let expected = load_with_metadata("Clip start: 1 seconds\nDuration: 0.40 seconds\n").unwrap();
    assert_eq!(load_with_metadata("\u{feff}CLIP START: 1\r\n\r\n DURATION:\t0.4\r\n\r\n").unwrap(), expected);
    assert_contains(load_with_metadata("Duration: 0,40 seconds").unwrap_err(), "not a number of seconds");
    assert_contains(load_with_metadata("Channel: TEST\nClip start: 1 seconds").unwrap_err(), "has no Duration line");
    assert_contains(load_with_metadata("").unwrap_err(), "has no Duration line");
}

#[test]
fn full_size_n4_training_loss_decreases() {
    // The learning rate matches a real run's warm-up, and augmentation and dropout are off to reduce the loss
    // variance.
    let deterministic = ["mixup = 0", "time_mask = 0", "variable_length = 0", "strength = 0", "dropout = 0"];
    write_recipe("full.toml", &[&deterministic[..], &["batch = 3", "learning_rate = 0.00001"]].concat());
    let log =
        create_trainer_command("fit full.toml --train lrw --epochs 3 --threads 1 --out full").output().unwrap().stderr;
    let losses = crate::trainer::parse_losses(&log);
    assert!(losses.len() == 3 && losses[2] < 0.9 * losses[0], "{}", String::from_utf8_lossy(&log));
    std::fs::remove_file(MOCK_CORPUS.join("full")).unwrap();
}

#[test]
fn word_models_are_trained_compared_and_explained() {
    let small = [
        "crop = { region = 'mouth', size = 24, span = 0.9 }",
        "front_end = { channels = 8, convolution = 'hierarchical' }",
        "width = 24",
        "batch = 6",
        "learning_rate = 0.01",
        "optimizer = 'muon'",
        "strength = 0.2",
        "time_mask = 2",
        "mixup = 0.1",
    ];
    write_recipe("n4.toml", &[&small[..], &["consensus = { kind = 'attention', heads = 8, head_width = 4 }"]].concat());
    write_recipe("n7.toml", &[&small[..], &["consensus = { kind = 'average' }", "known_boundaries = true"]].concat());
    run_successfully(&mut create_trainer_command(
        "fit n4.toml --train lrw --hold-out 0 --epochs 150 --threads 1 --out n4",
    ));
    assert_contains(
        run_successfully(&mut create_trainer_command(
            "fit n7.toml --train lrw --val lrw --epochs 2 --threads 1 --out n7",
        )),
        "validation accuracy",
    );

    std::fs::write(
        MOCK_CORPUS.join("words.dict"),
        ";;; two of three\r\nABOUT  AH0 B AW1 T\r\nfield F IY1 L D # a comment\r\n",
    )
    .unwrap();
    let report = run_successfully(&mut create_trainer_command(
        "eval n4 n7 lrw --split train --json --lexicon words.dict --plots plots",
    ));
    let report: Value = serde_json::from_str(&report).unwrap();
    let [n4, n7] = [0, 1].map(|index| &report["models"][index]);
    assert_eq!([&n4["accuracy"], &n4["analysis"]["by_word"]["mayor"]["accuracy"]], [1.0; 2], "{n4}");
    assert_eq!(n4["analysis"]["by_visemes"]["4"]["windows"], 4);
    assert!(n4["analysis"]["mean_hamming_distance"].as_f64() > Some(0.0));
    assert_eq!(n7["analysis"]["by_hamming_distance"]["0"]["windows"], 6);
    let confusion_count: u64 = n7["analysis"]["confusions"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|confusion| confusion["windows"].as_u64())
        .sum();
    assert_eq!(n7["accuracy"], (6 - confusion_count) as f64 / 6.0);
    assert_eq!(MOCK_CORPUS.join("plots").read_dir().unwrap().count(), 4);

    let clip = "lrw/ABOUT/val/ABOUT_00003.mp4";
    run_successfully(&mut create_trainer_command(&format!("explain attention n4 {clip} --out heads.png")));
    assert_eq!(support::clips::count_frames(&MOCK_CORPUS.join("heads.png")), 1);
    assert_contains(
        run_expecting_failure(&mut create_trainer_command(&format!("explain attention n7 {clip} --out never.png"))),
        "has no attention",
    );
    assert_contains(
        run_expecting_failure(&mut create_trainer_command("eval n7 lrw --stream")),
        "does not support streaming",
    );
    assert_contains(
        run_expecting_failure(&mut create_trainer_command("eval n4 lrw --lexicon n4.toml")),
        "is not an ARPAbet phoneme",
    );
}
