//! Several streams on one shared model.

use std::sync::mpsc::channel;

use gst::prelude::*;
use presenter::{SAMPLE_SENTENCES, SyntheticClip};
use support::TempDirectory;
use support::pipeline::{Pipeline, describe_decoder, wait_until};

use crate::{create_pipeline, get_sample_text};

/// Describes a stream with an `identity` named `gate{index}` upstream of a `lipread` named `r{index}`.
fn describe_branch(index: usize, source: &str) -> String {
    format!(
        "{source} ! identity name=gate{index} ! lipcrop ! lipread name=r{index} r{index}.text ! fakesink async=false "
    )
}

fn create_two_stream_pipeline() -> Pipeline {
    create_pipeline(
        &[0, 1].map(|index| describe_branch(index, &describe_decoder(&support::get_sample_path()))).concat(),
    )
}

#[test]
fn each_of_sixteen_streams_gets_its_own_words() {
    let directory = TempDirectory::default();
    let get_video_path = |index: usize| directory.join(&format!("{index}.mp4"));
    for (index, sentence) in SAMPLE_SENTENCES.into_iter().enumerate() {
        SyntheticClip::new(&[sentence], 0).save(&get_video_path(index)).unwrap();
    }
    let pipeline = create_pipeline(
        &(0..16).map(|index| describe_branch(index, &describe_decoder(&get_video_path(index % 3)))).collect::<String>(),
    );
    let texts: Vec<_> = (0..16).map(|index| pipeline.record_pad(&format!("r{index}.text"))).collect();
    pipeline.run();
    texts
        .iter()
        .zip(SAMPLE_SENTENCES.iter().cycle())
        .for_each(|(text, sentence)| assert_eq!(text.get_text(), *sentence));
}

#[test]
fn a_stalled_stream_blocks_no_other_and_resumes() {
    // Blocks upstream of `lipread`, then downstream of it, which blocks the element's own thread.
    for pad in ["gate0.src", "r0.text"] {
        let (pipeline, (sender, receiver)) = (create_two_stream_pipeline(), channel::<()>());
        let [stalled, other] = ["r0.text", "r1.text"].map(|pad| pipeline.record_pad(pad));
        pipeline.schedule_action(pad, 1.5, move || _ = receiver.recv());
        pipeline.play();
        wait_until("the other stream's words", || other.get_text() == get_sample_text());
        assert_ne!(stalled.get_text(), get_sample_text());
        drop(sender);
        pipeline.run();
        assert_eq!(stalled.get_text(), get_sample_text());
    }
}

#[test]
fn an_error_or_eos_in_one_stream_does_not_affect_another() {
    for (property, should_fail) in [("error-after", true), ("eos-after", false)] {
        let pipeline = create_two_stream_pipeline();
        pipeline.get_element("gate0").set_property(property, 40);
        let other = pipeline.record_pad("r1.text");
        assert_eq!(pipeline.try_run().is_empty(), !should_fail);
        wait_until("the other stream's words", || other.get_text() == get_sample_text());
    }
}

#[test]
fn a_new_stream_is_not_starved_by_busy_streams() {
    let endless =
        format!("{} ! imagefreeze ! video/x-raw,framerate=25/1", describe_decoder(&support::get_sample_path()));
    let busy = create_pipeline(&(0..4).map(|index| describe_branch(index, &endless)).collect::<String>());
    busy.set_state_and_wait(gst::State::Playing);
    let late = create_pipeline(&describe_branch(0, &describe_decoder(&support::get_sample_path())));
    let text = late.record_pad("r0.text");
    late.run();
    assert_eq!(text.get_text(), get_sample_text());
    assert_eq!(busy.get_errors(), [""; 0]);
}
