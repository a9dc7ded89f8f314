//! `fit --auto-label`, with the real speech recogniser.

use std::time::Duration;

use lipread::subtitles::{Subtitle, to_srt};
use presenter::SPOKEN_TEXT;
use support::TempDirectory;
use support::audio::{compute_wer, get_spoken_sample_path};
use support::clips::{list_clips, load_alignment};
use support::commands::run_successfully;

use crate::assert_contains;
use crate::trainer::{RECIPE, create_trainer_command};

/// A row of the labels file: the video, the start and end in seconds, and the word.
type LabelRow = (String, f64, f64, String);

/// Trains `recipe` for one epoch on the videos in `directory`. Returns the standard output and the labels.
fn fit_from_audio(directory: &TempDirectory, recipe: &str) -> (String, Vec<LabelRow>) {
    let mut fit = create_trainer_command("fit --auto-label --hold-out 0 --epochs 1");
    fit.arg(directory.write("recipe.toml", recipe))
        .arg("--train")
        .arg(directory.join(""))
        .arg("--out")
        .arg(directory.join("model"));
    // The test's own XDG_CACHE_HOME would hide the downloaded model and its int8 conversion.
    let report = run_successfully(fit.env_remove("XDG_CACHE_HOME").arg("--cache").arg(directory.join("cache")));
    let mut labels = csv::Reader::from_path(directory.join("model.labels.csv")).unwrap();
    (report, labels.deserialize().map(Result::unwrap).collect())
}

fn join_labels(labels: &[LabelRow]) -> String {
    labels.iter().map(|row| row.3.as_str()).collect::<Vec<_>>().join(" ")
}

#[support::requires(audio_models)]
#[test]
fn raw_programmes_are_model_labelled_and_late_subtitles_are_timed() {
    let directory = TempDirectory::default();
    std::fs::copy(get_spoken_sample_path(), directory.join("news.mp4")).unwrap();
    std::fs::copy(support::get_sample_path(), directory.join("silent.mp4")).unwrap();
    let (report, labels) = fit_from_audio(&directory, RECIPE);
    assert_contains(report, "model-labelled by nvidia/parakeet-tdt-0.6b-v3");
    assert!(compute_wer(SPOKEN_TEXT, &join_labels(&labels)) <= 15.0, "{labels:?}");
    assert_contains(std::fs::read_to_string(directory.join("model.skipped.csv")).unwrap(), "nor an audio stream,");

    // One cue is too few to estimate a lag from the mouth, and its spelling is not the recogniser's.
    let text = SPOKEN_TEXT.replace("ferry", "ferrie");
    directory.write(
        "news.srt",
        to_srt(&[Subtitle { time: Duration::from_secs(60)..Duration::from_secs(70), text: text.clone() }]),
    );
    let (report, timed) = fit_from_audio(&directory, RECIPE);
    assert!(
        !report.contains("model-labelled by") && compute_wer(&text, &join_labels(&timed)) == 0.0,
        "{report} {timed:?}"
    );
    assert!(labels.iter().all(|label| timed.iter().any(|word| word.1 == label.1)));
}

#[support::requires(clips, audio_models)]
#[test]
fn the_grammar_guides_the_labels_of_real_clips() {
    let directory = TempDirectory::default();
    let clips = list_clips(&support::get_test_data_directory().join("grid/val.tsv"));
    let clips: Vec<_> = clips.iter().step_by(17).collect();
    for (index, clip) in clips.iter().enumerate() {
        std::fs::copy(clip, directory.join(&format!("{index}.mp4"))).unwrap();
    }
    let grammar = lipread::train::recipe::Recipe::open("grid").unwrap().decoding.grammar;
    let (_, labels) = fit_from_audio(&directory, &format!("{RECIPE}[decoding]\ngrammar = {grammar:?}"));
    let measure_start_error = |(video, start, _, word): &LabelRow| {
        let index: usize = std::path::Path::new(video).file_stem().unwrap().to_str().unwrap().parse().unwrap();
        let expected = load_alignment(clips[index]).into_iter().find(|expected| expected.word == *word);
        (expected.unwrap_or_else(|| panic!("{video} has no \"{word}\"")).start - start).abs()
    };
    let mut errors: Vec<_> = labels.iter().map(measure_start_error).collect();
    errors.sort_by(f64::total_cmp);
    assert!(errors.len() >= 5 * clips.len() && errors[errors.len() / 2] <= 0.12, "{labels:?} {errors:?}");
}
