//! Accuracy on real faces, through `gst-launch-1.0` with default settings.

use support::TempDirectory;
use support::clips::load_alignment;
use support::commands::{
    create_command, create_launch_command, encode_video, extract_srt, get_build_directory, run_successfully,
};
use support::formats::OFF_CENTRE_FILTER;
use support::words::{
    assert_word_times, compute_timing_errors, compute_token_wer, get_texts, parse_srt_words, recognize_words,
};

use crate::*;

#[support::requires(clips)]
#[test]
fn documented_pipelines_transcribe_an_original_clip() {
    let data_directory = support::get_test_data_directory();
    let clip = data_directory.join("grid/original/bbaf2n.mpg");
    let reference = load_alignment(&clip);
    for sinks in [
        "! fakesink  r.text ! queue ! srtenc ! fdsink",
        "! srtenc ! fdsink",
        "! subtitleburn ! videoconvert ! autovideosink  r.text ! queue ! srtenc ! fdsink",
    ] {
        let mut launch = create_launch_command(&clip, &format!("videoconvert ! lipcrop ! lipread name=r {sinks}"));
        // With this rank, autovideosink needs no display.
        let srt = run_successfully(launch.env("GST_PLUGIN_FEATURE_RANK", "fakevideosink:MAX"));
        // The clip's timestamps jump by 0.3 s within the word "two".
        assert_eq!(parse_srt_words(&srt), get_texts(&reference));
    }
}

#[support::requires(clips)]
#[test]
fn grey_and_corrupt_frames_do_not_stop_a_pipeline() {
    let data_directory = support::get_test_data_directory();
    for name in ["bbizzn", "pbio7a"] {
        let pipeline = create_pipeline(&format!(
            "{} ! {RECOGNITION_BRANCH}",
            describe_decoder(&data_directory.join(format!("grid/original/{name}.mpg")))
        ));
        let text = pipeline.record_pad("r.text");
        pipeline.run();
        assert!(text.validate_timeline().end > 2.9);
    }
}

fn evaluate_model(model: &str) -> serde_json::Value {
    let list = support::get_test_data_directory().join("grid/val.tsv");
    let cache = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("val-cache");
    let mut eval = create_command(get_build_directory().join("lipread-train"));
    serde_json::from_str(&run_successfully(eval.args(["eval", model, "--json", "--cache"]).arg(cache).arg(list)))
        .unwrap()
}

#[support::requires(clips)]
#[test]
fn streaming_wer_matches_per_clip_wer_on_the_validation_set() {
    let input = get_validation_video();
    let (directory, reference) = (TempDirectory::default(), get_texts(&input.words));
    let words = recognize_words(&input.video, "videoconvert", "");
    let per_clip_wer = evaluate_model("grid")["wer"].as_f64().unwrap() * 100.0;
    let streaming_wer = compute_token_wer(&reference, &get_texts(&words));
    assert!(streaming_wer <= 8.0, "{streaming_wer}");
    assert_near(streaming_wer, per_clip_wer, 1.0);
    assert_word_times(&input.words, &words, 0.08);
    assert!(words.iter().all(|word| word.speaker == Some(0)));

    let file = directory.join("val.mkv");
    let mux =
        format!("x264enc speed-preset=superfast ! queue ! matroskamux name=mux ! filesink location={}", file.display());
    run_successfully(&mut create_launch_command(
        &input.video,
        &format!("videoconvert ! lipcrop ! lipread name=r ! queue ! {mux}  r.text ! queue ! mux.subtitle_0"),
    ));
    assert_near(compute_token_wer(&reference, &parse_srt_words(&extract_srt(&file))), streaming_wer, 0.5);
}

/// Returns the WER on the validation video after `filter`. Asserts that the median timing error is at most
/// `max_median_error` seconds, and bounds its 95th percentile.
fn measure_validation_wer(model: &str, filter: &str, max_median_error: f64) -> f64 {
    let input = get_validation_video();
    let words = recognize_words(&input.video, filter, &format!("model={model}"));
    assert_word_times(&input.words, &words, max_median_error);
    assert!(words.is_sorted_by(|a, b| a.end <= b.start + 1e-6), "words overlap");
    compute_token_wer(&get_texts(&input.words), &get_texts(&words))
}

#[support::requires(clips)]
#[test]
fn grid_lfs_transcribes_the_off_centre_validation_video() {
    let wer = measure_validation_wer("grid-lfs", OFF_CENTRE_FILTER, 0.08);
    assert!(wer <= 10.0, "{wer}");
}

#[support::requires(clips)]
#[test]
fn grid_words_meets_its_streaming_wer_and_classification_accuracy() {
    let wer = measure_validation_wer("grid-words", "videoconvert", 0.12);
    let accuracy = evaluate_model("grid-words")["accuracy"].as_f64().unwrap();
    assert!(wer <= 20.0 && accuracy >= 0.88, "{wer} {accuracy}");
}

/// Five clips are enough to detect a broken format. `benches/accuracy` measures each format's WER.
#[support::requires(clips)]
#[test]
fn every_input_format_is_transcribed() {
    let data_directory = support::get_test_data_directory();
    let directory = TempDirectory::default();
    let input = concatenate_clips(&list_clips(&data_directory.join("grid/val.tsv"))[..5], directory.join("val.mp4"));
    let baseline = recognize_words(&input.video, "videoconvert", "");
    for (name, format) in support::formats::list_formats() {
        let words = format.recognize_words(&input.video, "");
        assert!(
            compute_token_wer(&get_texts(&baseline), &get_texts(&words)) <= 10.0,
            "{name}: {:?}",
            get_texts(&words)
        );
        let timing_errors = compute_timing_errors(&input.words, &words);
        assert!(timing_errors.is_within(0.08), "{name}: {timing_errors:.3?}");
    }
}

#[support::requires(clips)]
#[test]
fn non_speech_still_and_reversed_videos_produce_no_words() {
    let data_directory = support::get_test_data_directory();
    let directory = TempDirectory::default();
    let input = concatenate_clips(&list_clips(&data_directory.join("grid/val.tsv"))[80..90], directory.join("val.mp4"));
    let still_options = "-vf trim=start=1.5,loop=250:1,noise=alls=12:allf=t -t 10";
    let generated = [("-vf reverse", "reversed.mp4"), (still_options, "still.mp4")]
        .map(|(options, name)| encode_video(&[&input.video], options, directory.join(name)));
    for video in data_directory.join("faces").read_dir().unwrap().map(|entry| entry.unwrap().path()).chain(generated) {
        for model in ["grid", "grid-lfs", "grid-words"] {
            assert_eq!(
                recognize_words(&video, "videoconvert", &format!("model={model}")),
                [],
                "{model}: {}",
                video.display()
            );
        }
    }
}

/// The other models are slower, so they get two of the clips. `benches/accuracy` runs them on all.
#[support::requires(clips)]
#[test]
fn ordinary_speech_produces_no_words() {
    let videos = list_clips(&support::get_test_data_directory().join("speech/test.tsv"));
    for (model, video_count) in [("grid", videos.len()), ("grid-words", 2), ("grid-lfs", 2)] {
        for video in &videos[..video_count] {
            assert_eq!(
                recognize_words(video, "videoconvert", &format!("model={model}")),
                [],
                "{model}: {}",
                video.display()
            );
        }
    }
}
