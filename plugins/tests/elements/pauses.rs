//! A file's output does not depend on when its input arrives.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use support::TempDirectory;
use support::audio::get_spoken_sample_path;

use crate::*;

const LONG_QUEUE: &str = "queue max-size-time=20000000000 max-size-bytes=0 max-size-buffers=0";
/// A decoder's own buffers have uninitialised padding, which would be hashed.
const UNPADDED_CAPS: &str = "video/x-raw,format=Y444";
const SHORT_PAUSES: [(f64, u64); 3] = [(1.5, 1), (4.0, 1), (5.0, 1)];
/// Longer than the text timeout of `subtitleburn`.
const LONG_PAUSE: [(f64, u64); 1] = [(2.0, 6)];

/// Runs `description` without pauses, then with `pauses` of (stream time, seconds) at each of `pads`.
/// Asserts that the frames at `b.src` and the text at `r.text` are identical.
fn assert_pauses_change_nothing(description: &str, pads: &[&str], pauses: &[(f64, u64)]) {
    let run_pipeline = |pad: Option<&&str>| {
        let pipeline = create_pipeline(description);
        for (pad, &(time, seconds)) in pad.iter().flat_map(|pad| pauses.iter().map(move |pause| (pad, pause))) {
            pipeline.schedule_action(pad, time, move || std::thread::sleep(Duration::from_secs(seconds)));
        }
        let hash_frame =
            |frame: &gst::Buffer| BuildHasherDefault::<DefaultHasher>::new().hash_one(&*frame.map_readable().unwrap());
        let (frames, text) = (pipeline.collect_buffers("b.src", hash_frame), pipeline.record_pad("r.text"));
        pipeline.run();
        assert_eq!(pipeline.get_warnings(), [""; 0]);
        (frames.lock().clone(), text.get_buffers())
    };
    let (expected_frames, expected_text) = run_pipeline(None);
    assert!(expected_frames.len() > 200 && expected_text.len() >= 3);
    for pad in pads {
        let (frames, text) = run_pipeline(Some(pad));
        let changed_count = frames.iter().zip(&expected_frames).filter(|(actual, expected)| actual != expected).count();
        assert_eq!((frames.len(), changed_count, &text), (expected_frames.len(), 0, &expected_text), "{pad}");
    }
}

fn describe_sample_source() -> String {
    format!("{} ! {UNPADDED_CAPS} ! identity name=input", describe_decoder(&support::get_sample_path()))
}

#[test]
fn pauses_do_not_change_burnt_in_frames() {
    let description = format!(
        "{} ! tee name=t ! {LONG_QUEUE} ! fakesink  t. ! queue ! lipcrop name=c ! lipread name=r ! subtitleburn name=b ! fakesink \
         r.text ! queue ! fakesink",
        describe_sample_source()
    );
    assert_pauses_change_nothing(&description, &["input.sink", "c.sink"], &SHORT_PAUSES);
}

#[test]
fn a_long_pause_does_not_change_frames_that_wait_for_text_sink() {
    let description = format!(
        "{} ! lipcrop ! lipread name=r ! {LONG_QUEUE} ! subtitleburn name=b ! fakesink  r.text ! queue ! b.text_sink",
        describe_sample_source()
    );
    assert_pauses_change_nothing(&description, &["input.sink"], &LONG_PAUSE);
}

#[test]
fn pauses_in_the_input_or_the_encoder_do_not_split_cues() {
    let directory = TempDirectory::default();
    let description = format!(
        "{} ! lipcrop ! lipread name=r ! identity name=b ! x264enc speed-preset=ultrafast tune=zerolatency name=encoder \
         ! {LONG_QUEUE} ! matroskamux name=mux ! filesink location={}  r.text ! queue ! mux.subtitle_0",
        describe_sample_source(),
        directory.join("out.mkv").display()
    );
    assert_pauses_change_nothing(&description, &["input.sink", "encoder.sink"], &SHORT_PAUSES[..2]);
}

#[support::requires(audio_models)]
#[test]
fn a_pause_in_the_audio_does_not_change_burnt_in_frames() {
    let description = format!(
        "filesrc location={} ! decodebin name=d \
         d. ! queue ! videoconvert ! {UNPADDED_CAPS} ! lipcrop ! lipread name=r ! subtitleburn name=b ! fakesink  r.text ! queue ! fakesink \
         d. ! queue ! audioconvert ! audioresample ! identity name=input ! r.audio_sink",
        get_spoken_sample_path().display()
    );
    assert_pauses_change_nothing(&description, &["input.sink"], &LONG_PAUSE);
}
