//! Element tests, mostly on the synthetic presenter. They share one binary, since each binary takes seconds to
//! link.

mod audio;
mod burn_in;
mod conformer;
mod deadlocks;
mod examples;
mod face_tracking;
mod inference;
mod invalid_input;
mod live;
mod mandarin;
mod pauses;
mod real_clips;
mod runtime_properties;
mod streams;
mod text_pad;
mod timeline;

use presenter::SAMPLE_SENTENCES;
use support::clips::{ConcatenatedVideo, concatenate_clips, list_clips};
use support::pipeline::{Pipeline, describe_decoder};

/// Recognises the video from upstream. `lipcrop` is named `c` and `lipread` `r`, with both text pads linked.
const RECOGNITION_BRANCH: &str = "lipcrop name=c ! lipread name=r ! fakesink name=video \
    r.text ! queue ! fakesink  r.json ! queue ! fakesink";

fn create_pipeline(description: &str) -> Pipeline {
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    REGISTERED.call_once(|| {
        glib::log_set_always_fatal(glib::LogLevels::LEVEL_CRITICAL);
        gst::init().unwrap();
        gstlipread::plugin_register_static().unwrap();
    });
    Pipeline::new(description)
}

/// Creates a pipeline that decodes the sample video into `downstream`.
fn create_sample_pipeline(downstream: &str) -> Pipeline {
    create_pipeline(&format!("{} ! {downstream}", describe_decoder(&support::get_sample_path())))
}

/// GRID's validation clips as one video, created once per run in `CARGO_TARGET_TMPDIR`.
fn get_validation_video() -> &'static ConcatenatedVideo {
    static VIDEO: std::sync::OnceLock<ConcatenatedVideo> = std::sync::OnceLock::new();
    let list = support::get_test_data_directory().join("grid/val.tsv");
    VIDEO.get_or_init(|| {
        concatenate_clips(&list_clips(&list), std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("val.mp4"))
    })
}

fn get_sample_text() -> String {
    SAMPLE_SENTENCES.join(" ")
}

/// The sample video's reference words and times.
fn get_sample_words() -> Vec<support::words::Word> {
    let convert_word = |word: presenter::SpokenWord| support::words::Word {
        word: word.text,
        start: word.start.into(),
        end: word.end.into(),
        ..Default::default()
    };
    presenter::SyntheticClip::new(&SAMPLE_SENTENCES, 0).speech.words.into_iter().map(convert_word).collect()
}

fn get_sample_duration() -> f64 {
    support::clips::count_frames(&support::get_sample_path()) as f64 / f64::from(presenter::FRAME_RATE)
}

/// Asserts that exactly one of `messages` contains `expected`.
#[track_caller]
fn assert_one_message_contains(messages: &[String], expected: &str) {
    assert_eq!(
        messages.iter().filter(|message| message.contains(expected)).count(),
        1,
        "\"{expected}\" in {messages:?}"
    );
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value - expected).abs() <= tolerance, "{value} is not within {tolerance} of {expected}");
}

fn get_stat<T: for<'a> glib::value::FromValue<'a> + 'static>(pipeline: &Pipeline, name: &str) -> T {
    use glib::prelude::*;
    pipeline.get_element("r").property::<gst::Structure>("stats").get(name).ok().unwrap()
}
