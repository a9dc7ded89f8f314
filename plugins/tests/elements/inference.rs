//! What happens while inference is running, and when it fails. A tracing layer runs a callback inside it.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use gst::prelude::*;
use parking_lot::Mutex;
use support::commands::create_launch_command;
use support::pipeline::Pipeline;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

use crate::*;

/// Only a hang takes this long.
const TIMEOUT: Duration = Duration::from_secs(120);

struct NetworkHook<F>(Mutex<Option<F>>);

impl<F: FnOnce() + Send + 'static, S: tracing::Subscriber> tracing_subscriber::Layer<S> for NetworkHook<F> {
    fn on_new_span(&self, span: &tracing::span::Attributes, _: &tracing::span::Id, _: Context<S>) {
        let callback = self.0.lock().take_if(|_| span.metadata().name() == "network");
        callback.into_iter().for_each(|callback| callback());
    }
}

/// Runs `callback` at the start of this thread's next forward pass.
fn hook_next_inference(callback: impl FnOnce() + Send + 'static) {
    let subscriber = tracing_subscriber::registry().with(NetworkHook(Mutex::new(Some(callback))));
    std::mem::forget(tracing::subscriber::set_default(subscriber));
}

/// Starts `pipeline`, and returns once it is suspended inside inference. Sending to the result resumes it.
fn suspend_in_inference(pipeline: &Pipeline) -> SyncSender<()> {
    let ((entered_sender, entered), (resume, resumed)): (_, (_, Receiver<()>)) = (sync_channel(1), sync_channel(1));
    pipeline.schedule_action("r.sink", 1.5, move || {
        hook_next_inference(move || {
            entered_sender.send(()).unwrap();
            resumed.recv_timeout(TIMEOUT).unwrap();
        });
    });
    pipeline.play();
    entered.recv_timeout(TIMEOUT).unwrap();
    resume
}

#[test]
fn properties_and_queries_do_not_wait_for_inference() {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    let text = pipeline.record_pad("r.text");
    let resume = suspend_in_inference(&pipeline);
    pipeline.get_element("r").set_property("mute", true);
    assert!((38..60).contains(&get_stat::<u64>(&pipeline, "frames")));
    assert!(pipeline.get_pad("r.text").query(&mut gst::query::Latency::new()));
    resume.send(()).unwrap();
    pipeline.run();
    assert_eq!(text.get_text(), "");
}

#[test]
fn a_flush_interrupts_inference() {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    let resume = suspend_in_inference(&pipeline);
    let frame_count = get_stat::<u64>(&pipeline, "network-frames");
    assert!(pipeline.get_pad("r.sink").send_event(gst::event::FlushStart::new()));
    resume.send(()).unwrap();
    // This waits for the chain function, which counts its frames only if inference completes.
    assert!(pipeline.get_pad("r.sink").send_event(gst::event::FlushStop::new(true)));
    assert_eq!(get_stat::<u64>(&pipeline, "network-frames"), frame_count);

    let text = pipeline.record_pad("r.text");
    assert!(pipeline.get_pad("r.src").send_event(gst::event::Seek::new(
        1.0,
        gst::SeekFlags::FLUSH,
        gst::SeekType::Set,
        gst::ClockTime::ZERO,
        gst::SeekType::None,
        gst::ClockTime::NONE
    )));
    pipeline.run();
    assert_eq!(text.get_text(), get_sample_text());
}

#[test]
fn a_libtorch_error_reaches_the_bus_from_a_frame_and_from_draining() {
    // The payload with which tch panics.
    let inject_error =
        || hook_next_inference(|| std::panic::resume_unwind(Box::new(r#"Torch("injected")"#.to_owned())));
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    pipeline.schedule_action("r.sink", 1.5, inject_error);
    assert_one_message_contains(&pipeline.try_run()[..1], "libtorch failed: injected");

    let pipeline = create_sample_pipeline(&format!("identity eos-after=50 ! {RECOGNITION_BRANCH}"));
    pipeline.get_pad("r.sink").add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, info| {
        info.event().filter(|event| event.type_() == gst::EventType::Eos).inspect(|_| inject_error());
        gst::PadProbeReturn::Ok
    });
    assert_one_message_contains(&pipeline.try_run(), "libtorch failed: injected");
}

#[test]
fn each_element_logs_in_its_own_category_with_its_name() {
    let downstream = "videoconvert ! lipcrop name=tracker ! lipread name=studio ! subtitleburn name=overlay ! fakesink";
    let mut command = create_launch_command(&support::get_sample_path(), downstream);
    let log = command.env("GST_DEBUG", "lipcrop:4,lipread:4,subtitleburn:4").env("GST_DEBUG_NO_COLOR", "1").output();
    let log = String::from_utf8(log.unwrap().stderr).unwrap();
    for fragments in [
        [" lipcrop ", "<tracker>", "device"],
        [" lipread ", "<studio>", "device=auto is "],
        [" lipread ", "<studio>", SAMPLE_SENTENCES[1]],
        [" subtitleburn ", "<overlay>", "Negotiated"],
    ] {
        assert!(
            log.lines().any(|line| fragments.iter().all(|fragment| line.contains(fragment))),
            "{fragments:?}: {log}"
        );
    }
}
