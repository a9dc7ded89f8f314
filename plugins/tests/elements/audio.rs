//! `lipread` with `audio_sink` linked.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use gst::prelude::*;
use gst::{ClockTime, SeekFlags, SeekType};
use gstlipread::meta::Caption;
use presenter::SPOKEN_TEXT;
use support::TempDirectory;
use support::audio::{get_spoken_sample_path, normalise_text};
use support::commands::{create_command, extract_srt, run_successfully};
use support::pipeline::{PadItem, wait_until};
use support::words::parse_srt_words;

use crate::*;

const FIRST_SENTENCE: &str = "Good evening, and welcome to the news.";
const LAST_SENTENCES: &str = "What happens next? We will have more after the break.";
/// Times in seconds within the pauses after `FIRST_SENTENCE` and before `LAST_SENTENCES`.
const FIRST_PAUSE: f64 = 3.5;
const SECOND_PAUSE: f64 = 9.9;
const BURN_IN_BRANCH: &str =
    "lipcrop name=c ! lipread name=r ! subtitleburn ! fakesink name=video  r.text ! queue ! fakesink";

/// Decodes the video of `file` into `video_branch` and its audio through `audio_filter`, with default queue sizes.
fn create_audio_pipeline(file: &Path, video_branch: &str, audio_filter: &str) -> Pipeline {
    create_pipeline(&format!(
        "filesrc location={} ! decodebin name=d  d. ! queue ! videoconvert ! {video_branch}  \
         d. ! queue ! audioconvert ! audioresample ! {audio_filter} name=a ! r.audio_sink",
        file.display()
    ))
}

fn create_spoken_sample_pipeline(video_branch: &str) -> Pipeline {
    create_audio_pipeline(&get_spoken_sample_path(), video_branch, "identity")
}

fn transcode_sample(options: &str, path: PathBuf) -> PathBuf {
    run_successfully(
        create_command("ffmpeg")
            .args(["-v", "error", "-i"])
            .arg(get_spoken_sample_path())
            .args(options.split_whitespace())
            .arg(&path),
    );
    path
}

#[track_caller]
fn assert_same_words(actual: &str, expected: &str) {
    assert_eq!(normalise_text(actual).join(" "), normalise_text(expected).join(" "));
}

/// Drops the buffers on `pad` whose PTS is in `seconds`.
fn drop_buffers(pipeline: &Pipeline, pad: &str, seconds: std::ops::Range<f64>) {
    pipeline.get_pad(pad).add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        let is_dropped = seconds.contains(&info.buffer().unwrap().pts().unwrap().seconds_f64());
        // GStreamer 1.22 logs a critical for `Drop` from these bindings.
        if is_dropped && info.take_buffer().is_some() { gst::PadProbeReturn::Handled } else { gst::PadProbeReturn::Ok }
    });
}

#[support::requires(audio_models)]
#[test]
fn words_are_punctuated_language_tagged_and_attributed_to_the_active_speaker() {
    // A second face, on the left, stays still.
    let directory = TempDirectory::default();
    let filter = "-filter_complex [0:v]split[a][b];[a]trim=end_frame=1,loop=-1:1,setpts=N/25/TB[still];[still][b]hstack=shortest=1 -c:a copy";
    let file = transcode_sample(filter, directory.join("two.mp4"));
    let pipeline =
        create_audio_pipeline(&file, &RECOGNITION_BRANCH.replace("name=r", "name=r language-code=eng"), "identity");
    let (text, json) = (pipeline.record_pad("r.text"), pipeline.record_pad("r.json"));
    pipeline.run();
    assert_same_words(&text.get_text(), SPOKEN_TEXT);
    assert!(text.get_text().contains("news. Heavy rain has closed the coast road, and"), "{}", text.get_text());
    assert!(text.validate_timeline().start == 0.0 && text.validate_timeline().end > 13.5);
    for word in json.get_words() {
        assert!(word.modality == "audio" && word.speaker.is_some() && word.r#box.unwrap()[0] > 0.5, "{word:?}");
    }
    assert_eq!(pipeline.get_cue_messages().len(), text.get_buffers().len());
    let tags = pipeline.get_pad("r.text").sticky_event::<gst::event::Tag>(0).unwrap();
    assert_eq!(tags.tag().get::<gst::tags::LanguageCode>().unwrap().get(), "en");
    assert_eq!((pipeline.get_element("r").property::<u32>("latency"), pipeline.get_warnings()), (3000, Vec::new()));
}

#[test]
fn a_missing_audio_model_or_invalid_language_code_posts_an_actionable_error() {
    for (property, expected) in [
        ("audio-model=nobody/nothing", "lipread-train download nobody/nothing"),
        ("language-code=klingon", "language-code"),
    ] {
        let pipeline = create_pipeline(&format!(
            "videotestsrc ! lipcrop ! lipread name=r {property} ! fakesink  audiotestsrc ! r.audio_sink"
        ));
        assert_one_message_contains(&pipeline.try_run(), expected);
    }
}

#[support::requires(audio_models)]
#[test]
fn a_file_without_audio_ends_with_a_warning_and_no_words() {
    let pipeline = create_audio_pipeline(&support::get_sample_path(), BURN_IN_BRANCH, "identity");
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    assert_near(text.validate_timeline().end, get_sample_duration(), 0.05);
    assert_eq!(text.get_text(), "");
    assert_one_message_contains(&pipeline.get_warnings(), "Nothing feeds audio_sink");
}

#[support::requires(audio_models)]
#[test]
fn blocklist_and_mute_apply_regardless_of_punctuation() {
    let pipeline = create_spoken_sample_pipeline(
        &RECOGNITION_BRANCH.replace("name=r", "name=r mute=true blocklist=\"NEXT we break\""),
    );
    let (text, element) = (pipeline.record_pad("r.text"), pipeline.get_element("r"));
    pipeline.schedule_action("c.sink", SECOND_PAUSE, move || element.set_property("mute", false));
    pipeline.run();
    assert_eq!(text.get_text(), "What happens will have more after the");
}

#[support::requires(audio_models)]
#[test]
fn audio_may_start_late_have_a_gap_or_end_early() {
    let with_gap = format!("{FIRST_SENTENCE} {LAST_SENTENCES}");
    for (dropped, expected) in [
        (0.0..SECOND_PAUSE, LAST_SENTENCES),
        (FIRST_PAUSE..SECOND_PAUSE, &with_gap),
        (FIRST_PAUSE..99.0, FIRST_SENTENCE),
    ] {
        let pipeline = create_spoken_sample_pipeline(BURN_IN_BRANCH);
        drop_buffers(&pipeline, "a.src", dropped);
        let text = pipeline.record_pad("r.text");
        pipeline.run();
        assert_same_words(&text.get_text(), expected);
        assert_near(
            text.get_buffers()[0].0.start.seconds_f64(),
            if expected == LAST_SENTENCES { 10.1 } else { 0.5 },
            0.3,
        );
        text.validate_timeline();
    }
}

#[support::requires(audio_models)]
#[test]
fn video_may_start_late_end_early_or_be_absent() {
    let pipeline = create_spoken_sample_pipeline(RECOGNITION_BRANCH);
    drop_buffers(&pipeline, "c.src", 0.0..FIRST_PAUSE);
    drop_buffers(&pipeline, "c.src", SECOND_PAUSE..99.0);
    let json = pipeline.record_pad("r.json");
    pipeline.run();
    let words = json.get_words();
    assert_same_words(&support::words::get_texts(&words).join(" "), SPOKEN_TEXT);
    assert!(words.iter().all(|word| word.speaker.is_some() == (FIRST_PAUSE..SECOND_PAUSE).contains(&word.start.max(word.end - 0.1))), "{words:?}");
    assert_near(json.get_buffers()[0].0.start.seconds_f64(), words[0].start, 0.01);

    let source =
        format!("filesrc location={} ! decodebin ! audioconvert ! audioresample", get_spoken_sample_path().display());
    let audio_only = crate::create_pipeline(&format!("{source} ! r.audio_sink  lipread name=r  r.text ! fakesink"));
    let text = audio_only.record_pad("r.text");
    audio_only.run();
    assert_same_words(&text.get_text(), SPOKEN_TEXT);
    text.validate_timeline();
}

#[support::requires(audio_models)]
#[test]
fn the_audio_format_may_change_in_mid_sentence() {
    let pipeline = create_audio_pipeline(
        &get_spoken_sample_path(),
        RECOGNITION_BRANCH,
        "capsfilter name=format ! audioconvert ! audioresample ! identity",
    );
    let (text, filter) = (pipeline.record_pad("r.text"), pipeline.get_element("format"));
    pipeline.schedule_action("format.src", 5.0, move || {
        filter.set_property_from_str("caps", "audio/x-raw,format=S16LE,rate=48000,channels=6")
    });
    pipeline.run();
    assert_same_words(&text.get_text(), SPOKEN_TEXT);
}

#[support::requires(audio_models)]
#[test]
fn seeks_preserve_stream_time_and_discard_pending_words() {
    let pipeline = create_spoken_sample_pipeline(RECOGNITION_BRANCH);
    let (text, json) = (pipeline.record_pad("r.text"), pipeline.record_pad("r.json"));
    pipeline.play();
    wait_until("the first word", || get_stat::<u64>(&pipeline, "words") > 0);
    pipeline.set_state_and_wait(gst::State::Paused);
    let pause = ClockTime::from_seconds_f64(SECOND_PAUSE);
    pipeline.bin.seek_simple(SeekFlags::FLUSH | SeekFlags::ACCURATE, pause).unwrap();
    pipeline.clear_eos();
    pipeline.run();
    let after_flush = text
        .get_items()
        .into_iter()
        .rev()
        .take_while(|item| !matches!(item, PadItem::Event(event) if event.type_() == gst::EventType::FlushStop));
    assert_eq!(after_flush.filter(|item| matches!(item, PadItem::Text { .. })).count(), 2);
    assert!(normalise_text(&text.get_text()).ends_with(&normalise_text(LAST_SENTENCES)), "{}", text.get_text());
    assert_near(json.get_words().last().unwrap().end, 13.9, 0.25);

    let stop = ClockTime::from_seconds_f64(FIRST_PAUSE);
    for flags in [SeekFlags::FLUSH | SeekFlags::SEGMENT, SeekFlags::SEGMENT] {
        text.clear();
        pipeline.bin.seek(1.0, flags, SeekType::Set, ClockTime::ZERO, SeekType::Set, stop).unwrap();
        let is_segment_done =
            |item: &PadItem| matches!(item, PadItem::Event(event) if event.type_() == gst::EventType::SegmentDone);
        wait_until("segment-done", || text.get_items().iter().any(is_segment_done));
        assert_same_words(&text.get_text(), FIRST_SENTENCE);
        assert_near(text.get_buffers()[0].0.start.seconds_f64(), 0.5, 0.3);
    }
}

#[support::requires(audio_models)]
#[test]
fn a_backward_timestamp_jump_keeps_words_aligned_with_frames() {
    let pipeline = create_spoken_sample_pipeline(RECOGNITION_BRANCH);
    let jump = ClockTime::from_seconds_f64(SECOND_PAUSE);
    for pad in ["c.sink", "a.src"] {
        pipeline.add_buffer_probe(pad, move |buffer| {
            let timestamp = buffer.pts().unwrap();
            buffer.make_mut().set_pts(timestamp.checked_sub(jump).unwrap_or(timestamp));
        });
    }
    let json = pipeline.record_pad("r.json");
    pipeline.run();
    let words = json.get_words();
    assert_same_words(&support::words::get_texts(&words).join(" "), SPOKEN_TEXT);
    assert_near(words[words.len() - 1].end, 13.9 - SECOND_PAUSE, 0.25);
    assert_near(words[0].start, 0.5, 0.2);
    assert!(words.iter().all(|word| word.speaker.is_some()), "{words:?}");
}

#[support::requires(audio_models)]
#[test]
fn burn_in_at_1080p_is_identical_whichever_input_is_delayed() {
    let directory = TempDirectory::default();
    let file = transcode_sample(
        "-t 6.4 -vf scale=1440:1080,pad=1920:1080:240 -preset ultrafast -c:a copy",
        directory.join("hd.mp4"),
    );
    let collect_captions = |slow_pad: &str| {
        let pipeline = create_audio_pipeline(&file, BURN_IN_BRANCH, "identity");
        pipeline.schedule_action(slow_pad, 4.0, || std::thread::sleep(std::time::Duration::from_millis(400)));
        let captions = pipeline.collect_buffers("r.src", |frame| Caption::read(frame));
        pipeline.run();
        assert_eq!(pipeline.get_warnings(), [""; 0]);
        captions.lock().clone()
    };
    let captions = collect_captions("a.src");
    assert_eq!(captions, collect_captions("c.sink"));
    // "welcome" is spoken from 1.7 to 2.3 s.
    assert_same_words(&captions[49][0].text, "Good evening and welcome");
    assert!(captions[..8].iter().all(Vec::is_empty));
}

#[support::requires(audio_models)]
#[test]
fn muxers_with_an_audio_track_receive_every_word_at_any_queue_size() {
    let directory = TempDirectory::default();
    let long_queue = "queue max-size-time=20000000000 max-size-bytes=0 max-size-buffers=0";
    for (muxer, queue) in [("mp4mux", "queue"), ("matroskamux", long_queue), ("mp4mux", long_queue)] {
        let file = directory.join(muxer);
        let video_branch = format!(
            "lipcrop ! lipread name=r ! queue ! x264enc speed-preset=ultrafast ! {queue} ! {muxer} name=mux ! filesink location={}  \
             r.text ! queue ! mux.subtitle_0",
            file.display()
        );
        let tee = format!("tee name=t ! {queue} ! audioconvert ! avenc_aac ! mux.audio_0  t. ! queue ! identity");
        let pipeline = create_audio_pipeline(&get_spoken_sample_path(), &video_branch, &tee);
        pipeline.run();
        let text = parse_srt_words(&extract_srt(&file)).join(" ");
        assert_same_words(&text, SPOKEN_TEXT);
        let warnings = pipeline.get_warnings();
        assert!(warnings.is_empty() == (queue == long_queue), "{muxer}: {warnings:?}");
        assert!(warnings.iter().all(|warning| warning.contains("queue max-size-time")));
    }
}

#[support::requires(audio_models)]
#[test]
fn live_words_and_gaps_are_pushed_while_either_input_stalls() {
    for (stalled_pad, expected) in [("a.src", FIRST_SENTENCE), ("c.sink", SPOKEN_TEXT)] {
        let video_branch =
            format!("identity sync=true ! {}", RECOGNITION_BRANCH.replace("name=r", "name=r text-mode=word"));
        let pipeline = create_audio_pipeline(&get_spoken_sample_path(), &video_branch, "identity sync=true");
        let text = Arc::new(pipeline.record_pad("r.text"));
        drop_buffers(&pipeline, stalled_pad, FIRST_PAUSE..99.0);
        let recording = text.clone();
        // While the stalled input's EOS is blocked, only the element's own timer can push the words.
        pipeline.get_pad(stalled_pad).add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, info| {
            if info.event().is_some_and(|event| event.type_() == gst::EventType::Eos) {
                wait_until("words and gaps", || {
                    recording.validate_timeline().end > 10.0 && recording.get_text().contains("news")
                });
            }
            gst::PadProbeReturn::Ok
        });
        pipeline.run();
        assert!(support::audio::compute_wer(expected, &text.get_text()) < 6.0, "{}", text.get_text());
    }
}
