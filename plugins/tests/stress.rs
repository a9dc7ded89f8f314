//! State changes and seeks under the leaks tracer, which needs its own process.

use std::time::Duration;

use gst::prelude::*;
use gst::{ClockTime, SeekFlags, SeekType, State};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use support::pipeline::Pipeline;

const ITERATION_COUNT: usize = 200;

/// Creates a pipeline that links every video and text pad of the three elements.
fn create_pipeline() -> Pipeline {
    let pipeline = Pipeline::new(&format!(
        "filesrc location=\"{}\" ! qtdemux name=demuxer  avdec_h264 name=decoder max-threads=1 ! lipcrop ! lipread name=r \
         ! subtitleburn ! queue ! subtitleburn name=b ! fakesink  r.text ! queue ! b.text_sink  r.json ! queue ! fakesink",
        support::get_sample_path().display()
    ));
    // A delayed link from the pipeline description would be made for the first run only.
    let decoder = pipeline.get_pad("decoder.sink");
    pipeline.get_element("demuxer").connect_pad_added(move |_, pad| assert!(pad.link(&decoder).is_ok()));
    pipeline
}

fn stress_state_changes(rng: &mut Pcg64) {
    let pipeline = create_pipeline();
    for _ in 0..ITERATION_COUNT {
        pipeline.set_state_and_wait(State::Paused);
        pipeline.play();
        std::thread::sleep(Duration::from_millis(rng.random_range(0..40)));
        pipeline.set_state_and_wait(if rng.random() { State::Ready } else { State::Null });
    }
    pipeline.clear_eos();
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    assert_eq!(text.get_text(), presenter::SAMPLE_SENTENCES.join(" "));
}

fn stress_seeks(rng: &mut Pcg64) {
    let pipeline = create_pipeline();
    pipeline.set_state_and_wait(State::Paused);
    for _ in 0..ITERATION_COUNT {
        let flags = SeekFlags::FLUSH | if rng.random() { SeekFlags::ACCURATE } else { SeekFlags::KEY_UNIT };
        let (rate, start) = ([1.0, 1.0, 1.0, 2.0, -1.0][rng.random_range(0..5)], rng.random_range(0..7000));
        let [start, stop] = [start, start + rng.random_range(1..3000)].map(ClockTime::from_mseconds);
        pipeline.bin.seek(rate, flags, SeekType::Set, start, SeekType::Set, stop).unwrap();
        // Otherwise the next seek interrupts this one.
        if rng.random() {
            pipeline.set_state_and_wait(if rng.random() { State::Playing } else { State::Paused });
        }
        std::thread::sleep(Duration::from_millis(rng.random_range(0..30)));
    }
    pipeline.set_state_and_wait(State::Paused);
    pipeline.clear_eos();
    let text = pipeline.record_pad("r.text");
    pipeline
        .bin
        .seek(1.0, SeekFlags::FLUSH, SeekType::Set, Some(ClockTime::ZERO), SeekType::Set, ClockTime::NONE)
        .unwrap();
    pipeline.run();
    assert!(text.get_text().ends_with(&presenter::SAMPLE_SENTENCES.join(" ")), "{}", text.get_text());
}

#[test]
fn state_changes_and_seeks_cause_no_hang_leak_or_critical() {
    // SAFETY: this is the program's only test, and nothing else has started a thread.
    unsafe {
        std::env::set_var("GST_TRACERS", "leaks(filters=\"GstBuffer,GstEvent,GstQuery,GstElement,GstPad,GstTask\")")
    };
    glib::log_set_always_fatal(glib::LogLevels::LEVEL_CRITICAL);
    gst::init().unwrap();
    gstlipread::plugin_register_static().unwrap();
    let tracer = gst::active_tracers().into_iter().next().unwrap();
    // The returned structure takes ownership of the objects that it lists, and frees them.
    let take_live_objects = || {
        tracer.emit_by_name::<gst::Structure>("get-live-objects", &[]).get::<gst::List>("live-objects-list").unwrap()
    };
    std::mem::forget(gst::Buffer::new());
    assert_eq!(take_live_objects().len(), 1, "the tracer missed a deliberately leaked buffer");

    let mut rng = Pcg64::seed_from_u64(0);
    stress_state_changes(&mut rng);
    stress_seeks(&mut rng);
    // GStreamer's thread pool may still hold the pipeline for a moment.
    std::thread::sleep(Duration::from_millis(500));
    let leaked = take_live_objects();
    assert!(leaked.is_empty(), "{leaked:?}");
}
