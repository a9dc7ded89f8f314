//! Behaviour with real-time input. `benches/live.rs` measures the word delay.

use std::time::Duration;

use gst::prelude::*;
use lipread::compute::Compute;
use lipread::model::Model;
use lipread::nets::Parameters;
use presenter::SAMPLE_SENTENCES;
use serde_json::json;
use support::TempDirectory;
use support::pipeline::wait_until;

use crate::*;

/// Synchronises buffers to the clock, as a live source does.
const REAL_TIME_FILTER: &str = "identity sync=true";

#[test]
fn the_latency_query_reports_the_delay_of_each_pad() {
    for (video, video_latency) in [("fakesink", 0), ("subtitleburn ! fakesink", 700)] {
        let pipeline = create_pipeline(&format!(
            "videotestsrc is-live=true ! lipcrop name=c ! lipread name=r latency=700 ! {video}  r.text ! queue ! fakesink"
        ));
        pipeline.set_state_and_wait(gst::State::Playing);
        let [source, video, text] = ["c.src", "r.src", "r.text"].map(|pad| {
            let mut query = gst::query::Latency::new();
            assert!(pipeline.get_pad(pad).query(&mut query) && query.result().0);
            query.result()
        });
        assert_eq!([video.1 - source.1, text.1 - source.1].map(|delay| delay.mseconds()), [video_latency, 700]);
        assert_eq!(text.2, source.2.map(|max| max + gst::ClockTime::from_mseconds(700)));
    }
}

#[test]
fn words_frames_and_gaps_are_pushed_while_the_source_stalls() {
    let pipeline = create_sample_pipeline(&format!(
        "{REAL_TIME_FILTER} ! lipcrop name=c ! lipread name=r ! subtitleburn ! fakesink name=video  r.text ! queue ! fakesink"
    ));
    let stall_time = get_sample_words()[5].end + 0.2;
    let text = std::sync::Arc::new(pipeline.record_pad("r.text"));
    let (recording, frames) =
        (text.clone(), pipeline.collect_buffers("video.sink", |frame| frame.pts().unwrap().seconds_f64()));
    pipeline.schedule_action("c.sink", stall_time, move || {
        wait_until("gaps", || {
            recording.validate_timeline().end > stall_time + 1.0 && frames.lock().last() > Some(&(stall_time - 0.1))
        });
        assert_eq!(recording.get_text(), SAMPLE_SENTENCES[0]);
    });
    pipeline.run();
    text.validate_timeline();
    assert!(text.get_text().ends_with(SAMPLE_SENTENCES[2]), "{}", text.get_text());
}

#[test]
fn a_live_word_model_emits_each_word_once_and_infers_each_frame_once() {
    let pipeline = create_sample_pipeline(&format!(
        "{REAL_TIME_FILTER} ! {}",
        RECOGNITION_BRANCH.replace("name=r", "name=r model=grid-words text-mode=word latency=2000")
    ));
    let json = pipeline.record_pad("r.json");
    pipeline.run();
    let words = json.get_words();
    let from_file = support::words::recognize_words(&support::get_sample_path(), "videoconvert", "model=grid-words");
    assert_eq!(support::words::get_texts(&words), support::words::get_texts(&from_file));
    assert_eq!(words.len(), get_sample_words().len());
    // This model confuses the drawn presenter's letters.
    for (actual, expected) in words.iter().zip(get_sample_words()).filter(|(_, expected)| expected.word.len() > 1) {
        assert_eq!(actual.word, expected.word);
    }
    support::words::assert_word_times(&get_sample_words(), &words, 0.12);
    assert!(
        get_stat::<u64>(&pipeline, "network-frames")
            <= support::clips::count_frames(&support::get_sample_path()) as u64
    );
}

#[test]
fn pausing_the_pipeline_loses_no_words() {
    let pipeline = create_sample_pipeline(&format!("{REAL_TIME_FILTER} ! {RECOGNITION_BRANCH}"));
    let json = pipeline.record_pad("r.json");
    pipeline.play();
    wait_until("the first word", || get_stat::<u64>(&pipeline, "words") > 0);
    pipeline.bin.set_state(gst::State::Paused).unwrap();
    std::thread::sleep(Duration::from_secs(2));
    pipeline.run();
    assert_eq!(support::words::get_texts(&json.get_words()).join(" "), get_sample_text());
    assert_near(json.validate_timeline().end, get_sample_duration(), 0.1);
}

/// Saves an untrained model that no CPU core runs in real time (20 GMAC per frame), and returns its path.
fn save_slow_model(directory: &TempDirectory) -> String {
    let mut metadata = Model::open("grid").unwrap().metadata;
    let layers = [1, 1, 1, 1, 2, 2, 2].map(|stride| json!({"channels": 1024, "stride": stride}));
    metadata.architecture =
        serde_json::from_value(json!({"kind": "compact", "spatial": layers, "width": 8, "temporal": []})).unwrap();
    let mut parameters = Parameters::for_training(None, Compute::EXACT);
    metadata.build_network(&mut parameters).unwrap();
    Model::from_trained_tensors(metadata, &parameters.tensors).save(&directory.join("slow")).unwrap();
    directory.join("slow").display().to_string()
}

#[test]
fn overload_sheds_inference_passes_all_frames_warns_and_recovers() {
    let (directory, pipeline) =
        (TempDirectory::default(), create_sample_pipeline(&format!("{REAL_TIME_FILTER} ! {RECOGNITION_BRANCH}")));
    pipeline
        .get_element("r")
        .set_properties_from_value(&[("model", save_slow_model(&directory).into()), ("device", "cpu".into())]);
    let element = pipeline.get_element("r").downgrade();
    pipeline.schedule_action("c.sink", 2.5, move || element.upgrade().unwrap().set_property("model", "grid"));
    let frames = pipeline.collect_buffers("video.sink", |_| ());
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    assert_eq!(frames.lock().len() as f64, (get_sample_duration() * 25.0).round());
    assert!(get_stat::<u64>(&pipeline, "shed-frames") > 0);
    assert_one_message_contains(&pipeline.get_warnings(), "Overloaded");
    assert_one_message_contains(&pipeline.get_warnings(), "Caught up");
    text.validate_timeline();
    assert!(text.get_text().ends_with(SAMPLE_SENTENCES[2]), "{}", text.get_text());
}

#[test]
fn file_input_is_never_shed_even_when_late() {
    let pipeline = create_sample_pipeline("lipcrop name=c ! lipread name=r ! fakesink sync=true");
    pipeline.schedule_action("c.sink", 0.5, || std::thread::sleep(Duration::from_secs(8)));
    pipeline.run();
    assert_eq!((get_stat::<u64>(&pipeline, "shed-frames"), get_stat::<u64>(&pipeline, "words")), (0, 18));
}

#[test]
fn insufficient_latency_delays_words_with_a_warning() {
    let pipeline = create_sample_pipeline(&format!("{REAL_TIME_FILTER} ! {RECOGNITION_BRANCH}"));
    pipeline.get_element("r").set_property("latency", 200_u32);
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    text.validate_timeline();
    assert_eq!(text.get_text(), get_sample_text());
    assert_one_message_contains(&pipeline.get_warnings(), "missed the latency");
}
