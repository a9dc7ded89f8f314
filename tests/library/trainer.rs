//! End-to-end tests of `lipread-train`, on the synthetic presenter with a non-GRID vocabulary.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::time::Duration;

use lipread::compute::Compute;
use lipread::model::Model;
use lipread::subtitles::{Subtitle, to_srt};
use lipread::train::data::{Clip, CropCache};
use once_cell::sync::Lazy;
use presenter::{SAMPLE_SENTENCES, SyntheticClip};
use serde_json::json;
use support::TempDirectory;
use support::commands::{create_command, encode_video, run_expecting_failure, run_successfully};
use support::pipeline::wait_until;

use crate::assert_contains;

#[expect(dead_code, reason = "only `compute_fingerprint` is tested")]
#[path = "../../build.rs"]
mod build_script;

const PROGRAM: &str = env!("CARGO_BIN_EXE_lipread-train");
pub const RECIPE: &str = r#"
name = "tiny"
frame_rate = 25
crop = { region = "mouth", size = 24, span = 0.9 }
[architecture]
kind = "compact"
spatial = [{ channels = 16, stride = 2 }, { channels = 32, stride = 2 }]
width = 64
temporal = [{ dilation = 1, ahead = 1 }, { dilation = 2, ahead = 2 }]
[training]
epochs = 30
batch = 2
row_frames = 64
learning_rate = 0.01
[augment]
strength = 0.3
"#;

/// Contains `train/`, `val/`, `tiny.toml` and the crop cache. Created once, in `CARGO_TARGET_TMPDIR`.
pub static CORPUS: Lazy<std::path::PathBuf> = Lazy::new(|| {
    let corpus_directory = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("corpus");
    let _ = std::fs::remove_dir_all(&corpus_directory);
    let sentences =
        ["goal foul über", "über goal", "foul goal über", "foul über foul goal", "goal über foul", "über foul goal"];
    for (seed, sentence) in (0..).zip(sentences.iter().cycle().take(9)) {
        let split_directory = corpus_directory.join(if seed < 7 { "train" } else { "val" });
        std::fs::create_dir_all(&split_directory).unwrap();
        SyntheticClip::new(&[sentence], seed).save(&split_directory.join(format!("{seed}.mp4"))).unwrap();
    }
    std::fs::write(corpus_directory.join("tiny.toml"), RECIPE).unwrap();
    corpus_directory
});

fn with_arguments(mut program: Command, arguments: &str) -> Command {
    program.current_dir(&*CORPUS).env("XDG_CACHE_HOME", CORPUS.join("cache")).args(arguments.split_whitespace());
    program
}

pub fn create_trainer_command(arguments: &str) -> Command {
    with_arguments(create_command(PROGRAM), arguments)
}

/// Parses each epoch's loss from the log of `fit`.
pub fn parse_losses(log: &[u8]) -> Vec<f64> {
    String::from_utf8_lossy(log)
        .split("loss ")
        .skip(1)
        .flat_map(|suffix| suffix.split(',').next()?.parse().ok())
        .collect()
}

pub fn evaluate_wer(model: &str, data: &str) -> f64 {
    let report: serde_json::Value =
        serde_json::from_str(&run_successfully(&mut create_trainer_command(&format!("eval {model} --json {data}"))))
            .unwrap();
    assert!(report["cer"].is_f64());
    report["wer"].as_f64().unwrap()
}

#[test]
fn fit_learns_a_new_vocabulary_and_saves_the_best_epoch() {
    assert_contains(run_successfully(&mut create_trainer_command("prepare tiny.toml train")), "7 clips are cached");
    let log = create_trainer_command("fit tiny.toml --train train --val val --out learned --threads 1")
        .output()
        .unwrap()
        .stderr;
    let log = String::from_utf8(log).unwrap();
    let scores =
        log.split("validation WER ").skip(1).map(|suffix| suffix.split('%').next().unwrap().parse::<f64>().unwrap());
    let (best_wer, wer) = (scores.reduce(f64::min).expect(&log) / 100.0, evaluate_wer("learned", "val"));
    assert!(wer < 0.2 && (wer - best_wer).abs() < 1e-3, "WER {wer}, best epoch {best_wer}");
    assert_contains(run_successfully(&mut create_trainer_command("info learned")), "3 words: foul goal über");

    run_successfully(&mut create_trainer_command(
        "fit tiny.toml --train train --init learned --epochs 2 --out tuned --threads 1",
    ));
    assert!(evaluate_wer("tuned", "val") < 0.5);
    assert_contains(
        run_expecting_failure(&mut create_trainer_command("fit tiny.toml --train train --init grid --out other")),
        "differ from recipe \"tiny\"",
    );
}

#[test]
fn character_tokens_are_learned_and_detokenized() {
    let recipe = RECIPE.replace("frame_rate", "units = 'characters'\nframe_rate").replace("epochs = 30", "epochs = 50");
    std::fs::write(CORPUS.join("letters.toml"), recipe).unwrap();
    run_successfully(&mut create_trainer_command(
        "fit letters.toml --train train --hold-out 0 --out letters --threads 1",
    ));
    assert_contains(
        run_successfully(&mut create_trainer_command("info letters")),
        "10 characters: a b e l o r u ▁f ▁g ▁ü",
    );
    assert!(evaluate_wer("letters", "val") < 0.3);
}

#[test]
fn eval_reports_paired_differences() {
    let directory = TempDirectory::default();
    for (name, text) in [("right", SAMPLE_SENTENCES.join(" ")), ("longer", SAMPLE_SENTENCES.join(" ") + " and two")] {
        std::fs::copy(support::get_sample_path(), directory.join(&format!("{name}.mp4"))).unwrap();
        directory.write(&format!("{name}.txt"), text);
    }
    let mut mute = Model::open("grid").unwrap();
    mute.metadata.decoding.patient_evidence = 100.0;
    mute.save(&directory.join("mute")).unwrap();
    let eval = format!("eval grid {} {}", directory.join("mute").display(), directory.join("").display());
    let report: serde_json::Value =
        serde_json::from_str(&run_successfully(&mut create_trainer_command(&format!("{eval} --json")))).unwrap();
    let [grid, mute] = [0, 1].map(|index| &report["models"][index]);
    assert_eq!([&grid["wer"], &grid["wer_interval"]], [&json!(2.0 / 38.0), &json!([0.0, 0.1])]);
    assert_eq!([&mute["wer"], &mute["difference_interval"]], [&json!(1.0), &json!([0.9, 1.0])]);
    assert_contains(run_successfully(&mut create_trainer_command(&eval)), "94.7% (90.0 to 100.0)");
}

#[test]
fn eval_applies_hotwords_and_a_language_model() {
    let directory = TempDirectory::default();
    std::fs::copy(support::get_sample_path(), directory.join("a.mp4")).unwrap();
    directory.write("a.txt", SAMPLE_SENTENCES.join(" "));
    let arpa = directory.write("lm", "\\data\\\n\\1-grams:\n-2 <unk>\n-30 green\n\\end\\");
    let run_eval = |flags: &str| {
        run_successfully(&mut create_trainer_command(&format!(
            "eval grid {} --transcripts {flags}",
            directory.join("").display()
        )))
    };
    assert_eq!(run_eval("").matches("green").count(), 2);
    assert_eq!(run_eval(&format!("--language-model {}", arpa.display())).matches("green").count(), 1);
    assert_eq!(run_eval(&format!("--language-model {} --hotwords green", arpa.display())).matches("green").count(), 2);
}

#[test]
fn resumed_run_is_deterministic_for_a_given_seed() {
    let fit = |out: &str| format!("fit tiny.toml --train train --epochs 20 --threads 1 --out {out}");
    let mut child = with_arguments(Command::new(PROGRAM), &fit("killed")).stderr(Stdio::null()).spawn().unwrap();
    let checkpoint = CORPUS.join("killed.checkpoint");
    wait_until("a checkpoint", || checkpoint.exists());
    child.kill().unwrap();
    child.wait().unwrap();
    assert_contains(
        run_expecting_failure(&mut create_trainer_command(&fit("killed --seed 2"))),
        "from a run with another recipe",
    );
    assert_contains(
        String::from_utf8(create_trainer_command(&fit("killed")).output().unwrap().stderr).unwrap(),
        "resuming after epoch",
    );
    assert!(!checkpoint.exists());

    run_successfully(&mut create_trainer_command(&fit("uninterrupted")));
    run_successfully(&mut create_trainer_command(&fit("reseeded --seed 2")));
    let [killed, uninterrupted, reseeded] = ["killed", "uninterrupted", "reseeded"]
        .map(|name| Model::open(CORPUS.join(name).to_str().unwrap()).unwrap().tensors);
    assert!(killed == uninterrupted && killed != reseeded);
}

#[test]
fn invalid_input_fails_with_the_cause() {
    let directory = TempDirectory::default();
    let typo = directory.write("typo.toml", RECIPE.replace("epochs", "epocs"));
    let out_of_range = directory.write("range.toml", RECIPE.replace("batch = 2", "batch = 0"));
    directory.write("broken.mp4", "not a video");
    let list = directory.write("list.tsv", "video\ttext\nbroken.mp4\tgoal");
    let blank = |seconds| format!("-vf scale=32:32,drawbox=t=fill,tpad=stop=-1 -t {seconds}");
    let [long, empty] = [21, 1].map(|seconds| {
        encode_video(&[&support::get_sample_path()], &blank(seconds), directory.join(&format!("{seconds}.mp4")))
    });
    let two_crops = RECIPE.replace("crop = {", "crops = [{ region = 'lip', size = 24 }, {").replace("0.9 }", "0.9 }]");
    let two_crops = directory.write("two.toml", two_crops);
    let character_grammar = format!("units = 'characters'{RECIPE}[decoding]\ngrammar = ['goal|foul']");
    let character_grammar = directory.write("spelled.toml", character_grammar);
    for (arguments, cause) in [
        (format!("fit {} --train train --out never", typo.display()), "unknown field `epocs`"),
        (format!("prepare {} train", out_of_range.display()), "training.batch must be in 1..=1024, got 0"),
        (format!("eval grid {}", list.display()), "broken.mp4: Could not determine type"),
        ("fit tiny.toml --train missing.tsv --out never".into(), "missing.tsv"),
        ("fit tiny.toml --train train --out val".into(), "cannot write val: the path is a directory"),
        ("eval grid val --device cuda:99".into(), "CUDA device 99 is not available"),
        ("eval grid val --device tpu".into(), "unknown device"),
        ("explain occlusion grid val/7.mp4 --out never".into(), "the extension must be .png or .mp4"),
        (format!("explain occlusion grid {} --out never.png", long.display()), "longer than 20 seconds"),
        (format!("explain occlusion grid {} --out never.png", empty.display()), "no mouth was detected"),
        (format!("fit {} --train train --out never", two_crops.display()), "requires exactly one mouth crop"),
        (format!("fit {} --train train --out never", character_grammar.display()), "only single characters"),
        ("eval grid".into(), "requires at least one MODEL, followed by DATA"),
        ("info tiny.toml".into(), "not a safetensors file"),
    ] {
        assert_contains(run_expecting_failure(&mut create_trainer_command(&arguments)), cause);
    }
    assert!(!CORPUS.join("never").exists());
}

#[support::requires(clips)]
#[test]
fn greyscale_and_corrupt_clips_do_not_abort_training() {
    let data = support::get_test_data_directory();
    let (directory, original) = (TempDirectory::default(), data.join("grid/original"));
    directory.write("broken.mp4", "not a video");
    directory.write("broken.txt", "bin");
    let data = format!("--train {} --train {}", original.display(), directory.join("").display());
    assert_contains(
        run_successfully(&mut create_trainer_command(&format!("fit tiny.toml {data} --epochs 2 --out damaged"))),
        "epoch 2 of 2",
    );
}

/// Creates the directory `name` with one programme of `sentences`, whose cues are padded and `lag` seconds late.
pub fn create_programme(name: &str, sentences: &[String], seed: u64, lag: f64) {
    let video = CORPUS.join(name).join("programme.mp4");
    std::fs::create_dir_all(CORPUS.join(name)).unwrap();
    SyntheticClip::new(&sentences.iter().map(String::as_str).collect::<Vec<_>>(), seed).save(&video).unwrap();
    let mut words = support::clips::load_alignment(&video).into_iter();
    let cue = |sentence: &String| {
        let cue_words: Vec<_> = words.by_ref().take(sentence.split(' ').count()).collect();
        let [start, end] = [cue_words[0].start - 0.1, cue_words[cue_words.len() - 1].end + 0.1]
            .map(|seconds| Duration::from_secs_f64(seconds + lag));
        Subtitle { time: start..end, text: format!("HOST: {sentence}. [applause]") }
    };
    std::fs::write(video.with_extension("srt"), to_srt(&sentences.iter().map(cue).collect::<Vec<_>>())).unwrap();
    std::fs::remove_file(video.with_extension("align")).unwrap();
}

#[test]
fn fit_compensates_for_subtitle_lag() {
    let sentence = |index: usize| {
        let words = (0..2 + index * index % 7 / 2)
            .map(|position| ["goal", "foul", "über"][(index + position * (1 + index / 3 % 2)) % 3]);
        words.collect::<Vec<_>>().join(" ")
    };
    create_programme("late", &(0..20).map(sentence).collect::<Vec<_>>(), 3, 4.0);
    std::fs::copy(support::get_sample_path(), CORPUS.join("late/untranscribed.mp4")).unwrap();
    let log = create_trainer_command("fit tiny.toml --train late --out news --threads 1").output().unwrap().stderr;
    let log = String::from_utf8(log).unwrap();
    let lag: f64 = log.split_once("lag by ").expect(&log).1[..3].parse().unwrap();
    assert!((lag - 4.0).abs() < 0.25, "{log}");
    assert_contains(&log, "holding out 2 of 20");
    assert_contains(run_successfully(&mut create_trainer_command("info news")), "3 words: foul goal über");
    assert!(evaluate_wer("news", "late") < 0.2);
    let read_output = |suffix: &str| std::fs::read(CORPUS.join(format!("news.{suffix}"))).unwrap();
    assert_contains(String::from_utf8(read_output("skipped.csv")).unwrap(), "untranscribed.mp4");
    assert_eq!(String::from_utf8(read_output("metrics.csv")).unwrap().lines().count(), 31);
    assert!(read_output("metrics.png").starts_with(b"\x89PNG"));
}

#[test]
fn fine_tuning_adds_flow_input_and_tint_with_a_fixed_grammar() {
    let recipe = RECIPE
        .replace("[training]", "[decoding]\ngrammar = [\"goal|foul goal|foul\"]\n[training]\nspeaker_habits = true");
    let with_flow = recipe.replace("width = 64", "width = 64\ninput = \"flow\"");
    std::fs::write(CORPUS.join("plain.toml"), recipe).unwrap();
    std::fs::write(CORPUS.join("flow.toml"), with_flow + "tint = 1\ntone = 0.5\nchannel_noise = 0.3\neasing = 0.5")
        .unwrap();
    let fit = |suffix: &str| {
        create_trainer_command(&format!("fit {suffix} --train train --hold-out 0 --epochs 2 --threads 1"))
    };
    run_successfully(&mut fit("plain.toml --out plain"));
    run_successfully(&mut fit("flow.toml --init plain --same-grammar --out flow"));
    assert_eq!(Model::open(CORPUS.join("flow").to_str().unwrap()).unwrap().metadata.vocabulary, ["foul", "goal"]);
    assert_contains(
        run_expecting_failure(&mut fit("plain.toml --init flow --out back")),
        "differ from recipe \"tiny\"",
    );
}

#[test]
fn write_failure_preserves_the_previous_checkpoint() {
    let fit = "fit tiny.toml --train train --epochs 40 --threads 1 --out full";
    let mut child = with_arguments(Command::new(PROGRAM), fit).stderr(Stdio::null()).spawn().unwrap();
    let checkpoint = CORPUS.join("full.checkpoint");
    wait_until("a checkpoint", || checkpoint.exists());
    child.kill().unwrap();
    child.wait().unwrap();
    let checkpoint_bytes = std::fs::read(&checkpoint).unwrap();
    let mut limited = create_command("bash");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 200; exec \"$@\"", "-", PROGRAM]);
    assert_contains(run_expecting_failure(&mut with_arguments(limited, fit)), "cannot write full.checkpoint");
    assert!(std::fs::read(&checkpoint).unwrap() == checkpoint_bytes);
}

#[test]
fn cache_entries_of_another_tracker_are_replaced_in_place() {
    const FINGERPRINT: &str = env!("LIPREAD_CROP_SOURCE_FINGERPRINT");
    let directory = TempDirectory::default();
    let video = encode_video(&[&support::get_sample_path()], "-frames:v 10", directory.join("short.mp4"));
    let clips = [Clip::with_transcript(video).unwrap()];
    let metadata = Model::open("grid").unwrap().metadata;
    let cache = CropCache::new(Some(directory.join("cache")), &metadata, Compute::EXACT).unwrap();
    let prepare_entries = || {
        cache.prepare_all_clips(&clips).unwrap();
        let paths = cache.get_directory().read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.collect::<BTreeSet<_>>()
    };
    let find_text = |bytes: &[u8], text: &str| bytes.windows(text.len()).rposition(|window| window == text.as_bytes());
    let entry_paths = prepare_entries();
    let path = entry_paths.first().unwrap();

    // An entry starts with a black crop, so a non-zero first byte survives only if the entry is reused.
    let mut marked = std::fs::read(path).unwrap();
    marked[0] = 1;
    std::fs::write(path, &marked).unwrap();
    prepare_entries();
    assert_eq!(std::fs::read(path).unwrap()[0], 1);

    // Changing the value simulates another build, and changing the key a release without fingerprints.
    for text in [FINGERPRINT, "fingerprint"] {
        let mut stale = marked.clone();
        stale[find_text(&marked, text).unwrap()] = b'x';
        std::fs::write(path, stale).unwrap();
        assert_eq!(prepare_entries(), entry_paths);
        let rewritten = std::fs::read(path).unwrap();
        assert!(rewritten[0] == 0 && find_text(&rewritten, text).is_some(), "{text}");
    }
}

#[test]
fn source_fingerprint_changes_with_edited_and_added_files() {
    let directory = TempDirectory::default();
    let compute_fingerprint = || build_script::compute_fingerprint(&directory.join(""), &["face"]);
    assert_contains(compute_fingerprint().unwrap_err(), "cannot hash face");
    let mut fingerprints = BTreeSet::new();
    for (name, content) in [("mod.rs", "a"), ("mod.rs", "b"), ("nested/added.rs", "c"), ("mesh.safetensors", "d")] {
        directory.write(&format!("face/{name}"), content);
        assert!(fingerprints.insert(compute_fingerprint().unwrap()), "{name}");
    }
    directory.write("face/README.md", "e");
    assert!(fingerprints.contains(&compute_fingerprint().unwrap()));
}
