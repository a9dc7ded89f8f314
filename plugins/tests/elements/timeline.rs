//! Seeks, segments and invalid timestamps.

use gst::prelude::*;
use gst::{ClockTime, SeekFlags, SeekType};
use presenter::SAMPLE_SENTENCES;
use support::pipeline::{PadItem, wait_until};
use support::words::assert_word_times;

use crate::*;

#[test]
fn word_times_are_in_stream_time_after_a_seek() {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    let (text, json) = (pipeline.record_pad("r.text"), pipeline.record_pad("r.json"));
    pipeline.run();
    text.clear();
    json.clear();
    let reference = &get_sample_words()[6..];
    let target = ((reference[0].start - 0.4) * 25.0).floor() / 25.0;
    pipeline.bin.seek_simple(SeekFlags::FLUSH | SeekFlags::ACCURATE, ClockTime::from_seconds_f64(target)).unwrap();
    pipeline.run();
    assert_eq!(text.get_text(), SAMPLE_SENTENCES[1..].join(" "));
    assert_near(text.validate_timeline().start, target, 1e-3);
    assert_word_times(reference, &json.get_words(), 0.08);
}

#[test]
fn a_looping_segment_is_transcribed_in_every_iteration() {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    let text = pipeline.record_pad("r.text");
    pipeline.set_state_and_wait(gst::State::Paused);
    let stop = ClockTime::from_seconds_f64(get_sample_words()[5].end + 0.3);
    for (iteration, flags) in (1..).zip([SeekFlags::FLUSH | SeekFlags::SEGMENT, SeekFlags::SEGMENT]) {
        pipeline.bin.seek(1.0, flags, SeekType::Set, ClockTime::ZERO, SeekType::Set, stop).unwrap();
        pipeline.play();
        let is_segment_done =
            |item: &PadItem| matches!(item, PadItem::Event(event) if event.type_() == gst::EventType::SegmentDone);
        wait_until("segment-done", || text.get_items().into_iter().filter(is_segment_done).count() == iteration);
        assert_eq!(text.get_text(), vec![SAMPLE_SENTENCES[0]; iteration].join(" "));
        text.validate_timeline();
    }
}

#[test]
fn a_flush_in_mid_sentence_discards_pending_words() {
    let pipeline = create_sample_pipeline(&format!("identity sync=false sleep-time=2000 ! {RECOGNITION_BRANCH}"));
    let text = pipeline.record_pad("r.text");
    pipeline.play();
    wait_until("the first word", || get_stat::<u64>(&pipeline, "words") > 0);
    pipeline.bin.seek_simple(SeekFlags::FLUSH, ClockTime::ZERO).unwrap();
    pipeline.run();
    assert!(text.get_text().ends_with(&get_sample_text()), "{}", text.get_text());
    assert_eq!(text.validate_timeline(), 0.0..get_sample_duration());
}

type TimestampMapping = fn(f64) -> Option<f64>;

/// Runs the sample video with each frame's PTS set by `map_timestamp`. Returns the words and the text pad's data.
fn run_with_timestamps(
    map_timestamp: TimestampMapping,
) -> (Vec<support::words::Word>, support::pipeline::PadRecording) {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    // A segment without a stop position clips no timestamp.
    pipeline.get_pad("c.sink").add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |_, info| {
        if let Some(event) = info.event_mut().filter(|event| event.type_() == gst::EventType::Segment) {
            *event = gst::event::Segment::new(&gst::FormattedSegment::<ClockTime>::new());
        }
        gst::PadProbeReturn::Ok
    });
    let frame_count = std::sync::atomic::AtomicU32::new(0);
    pipeline.add_buffer_probe("c.sink", move |frame| {
        let seconds = f64::from(frame_count.fetch_add(1, std::sync::atomic::Ordering::Relaxed)) / 25.0;
        frame.make_mut().set_pts(map_timestamp(seconds).map(ClockTime::from_seconds_f64));
    });
    let (text, json) = (pipeline.record_pad("r.text"), pipeline.record_pad("r.json"));
    pipeline.run();
    text.validate_timeline();
    (json.get_words(), text)
}

#[test]
fn recognition_continues_across_timestamp_jumps_and_without_timestamps() {
    fn apply_jump(time: f64, jump_seconds: f64) -> Option<f64> {
        static PAUSE: std::sync::LazyLock<f64> = std::sync::LazyLock::new(|| get_sample_words()[6].start - 0.3);
        Some(100.0 + time + if time > *PAUSE { jump_seconds } else { 0.0 })
    }
    let last_start = get_sample_words()[17].start;
    let cases: [(TimestampMapping, f64); 3] =
        [(|time| apply_jump(time, 36_000.0), 36_100.0), (|time| apply_jump(time, -90.0), 10.0), (|_| None, 0.0)];
    for (map_timestamp, offset) in cases {
        let (words, text) = run_with_timestamps(map_timestamp);
        assert_eq!(text.get_text(), get_sample_text());
        assert_near(words[17].start, last_start + offset, 0.1);
    }
}

#[test]
fn constant_timestamps_produce_no_words_and_no_hang() {
    assert_eq!(run_with_timestamps(|_| Some(1.0)).0, []);
}

#[test]
fn an_input_gap_event_drains_pending_words_and_keeps_the_timeline_contiguous() {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    let (pause, pad) = (get_sample_words()[5].end + 0.2, pipeline.get_pad("r.sink").downgrade());
    let text = std::sync::Arc::new(pipeline.record_pad("r.text"));
    let recording = text.clone();
    pipeline.schedule_action("c.sink", pause, move || {
        pad.upgrade()
            .unwrap()
            .send_event(gst::event::Gap::new(ClockTime::from_seconds_f64(pause), ClockTime::from_mseconds(100)));
        wait_until("the first cue", || recording.get_text() == SAMPLE_SENTENCES[0]);
    });
    pipeline.run();
    assert_eq!((text.get_text(), text.validate_timeline()), (get_sample_text(), 0.0..get_sample_duration()));
}

#[test]
fn a_restarted_pipeline_resets_its_state() {
    let pipeline = create_pipeline(&format!(
        "filesrc location=\"{}\" ! qtdemux name=d  avdec_h264 name=decoder ! {RECOGNITION_BRANCH}",
        support::get_sample_path().display()
    ));
    let decoder = pipeline.get_pad("decoder.sink");
    pipeline.get_element("d").connect_pad_added(move |_, pad| assert!(pad.link(&decoder).is_ok()));
    let text = pipeline.record_pad("r.text");
    for state in [gst::State::Ready, gst::State::Null, gst::State::Ready] {
        pipeline.run();
        assert_eq!((text.get_text(), get_stat::<u64>(&pipeline, "words")), (get_sample_text(), 18));
        pipeline.set_state_and_wait(state);
        text.clear();
    }
}
