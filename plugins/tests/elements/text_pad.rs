//! The output of `lipread`: the `text` and `json` pads, bus messages and caption metas.

use gst::prelude::*;
use gstlipread::meta::Caption;
use presenter::{SAMPLE_SENTENCES, SyntheticClip};
use support::TempDirectory;
use support::pipeline::{PadItem, describe_decoder};
use support::words::{assert_word_times, get_texts};

use crate::*;

#[test]
fn the_text_pad_pushes_its_own_sticky_events_then_cues_and_gaps() {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    let initial_events: Vec<_> = text
        .get_items()
        .into_iter()
        .map_while(|item| if let PadItem::Event(event) = item { Some(event.type_()) } else { None })
        .collect();
    assert_eq!(initial_events, [gst::EventType::StreamStart, gst::EventType::Caps, gst::EventType::Segment]);
    assert_eq!(pipeline.get_pad("r.text").current_caps().unwrap().to_string(), "text/x-raw, format=(string)utf8");
    assert_ne!(pipeline.get_pad("r.text").stream_id(), pipeline.get_pad("r.src").stream_id());
    assert_eq!(text.get_buffers().into_iter().map(|(_, text)| text).collect::<Vec<_>>(), SAMPLE_SENTENCES);
    assert_eq!(text.validate_timeline(), 0.0..get_sample_duration());
    assert_eq!(text.get_events("rstranscribe/final-transcript").len(), 3);
    assert_eq!(
        pipeline.get_cue_messages().iter().map(|cue| cue.get::<&str>("text").unwrap()).collect::<Vec<_>>(),
        SAMPLE_SENTENCES
    );
    assert_eq!(pipeline.get_warnings(), [""; 0]);
    assert_eq!((get_stat::<u64>(&pipeline, "words"), get_stat::<u32>(&pipeline, "faces")), (18, 1));
    assert_eq!(get_stat::<u64>(&pipeline, "frames") as f64, (get_sample_duration() * 25.0).round());
}

#[test]
fn the_json_pad_and_word_mode_timestamp_each_word() {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    pipeline.get_element("r").set_property_from_str("text-mode", "word");
    let (text, json) = (pipeline.record_pad("r.text"), pipeline.record_pad("r.json"));
    pipeline.run();
    let words = json.get_words();
    assert_eq!(get_texts(&words).join(" "), get_sample_text());
    assert_eq!(text.get_buffers().iter().map(|(_, text)| text).collect::<Vec<_>>(), get_texts(&words));
    assert_word_times(&get_sample_words(), &words, 0.08);
    for word in words {
        let [x, y, width, height] = word.r#box.unwrap();
        assert!((x..x + width).contains(&0.5) && (y..y + height).contains(&0.4) && width < 0.5, "{word:?}");
        assert!(word.confidence > 0.0 && word.confidence <= 1.0);
    }
    assert_eq!(
        [text.validate_timeline(), json.validate_timeline()],
        [0.0..get_sample_duration(), 0.0..get_sample_duration()]
    );
}

#[test]
fn video_without_a_face_passes_unchanged_with_only_gaps() {
    let pipeline = create_pipeline(
        "videotestsrc num-buffers=60 pattern=ball ! lipcrop name=c ! lipread name=r ! subtitleburn ! fakesink name=video  r.text ! queue ! fakesink",
    );
    let [before, after] = ["c.sink", "video.sink"]
        .map(|pad| pipeline.collect_buffers(pad, |frame| (frame.pts(), frame.map_readable().unwrap().to_vec())));
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    assert!(before.lock().len() == 60 && *before.lock() == *after.lock());
    assert_eq!((text.get_text(), text.validate_timeline()), (String::new(), 0.0..2.0));
}

#[test]
fn the_video_pad_may_be_left_unlinked_while_text_is_linked() {
    let pipeline = create_sample_pipeline("lipcrop ! lipread name=r ! srtenc ! fakesink");
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    assert_eq!(text.get_text(), get_sample_text());
    assert_one_message_contains(&create_sample_pipeline("lipcrop ! lipread").try_run()[..1], "not-linked");
}

#[test]
fn the_caption_meta_contains_the_words_started_by_its_frame() {
    let pipeline = create_sample_pipeline(
        "lipcrop ! lipread hold-video=always latency=3000 ! videoconvert ! video/x-raw,format=RGB ! fakesink name=video",
    );
    let frames = pipeline.collect_buffers("video.sink", |frame| Caption::read(frame));
    pipeline.run();
    let frames = frames.lock();
    assert_eq!(frames[5], []);
    for (word_count, word) in (1..).zip(&get_sample_words()[..6]) {
        let caption = &frames[((word.start + word.end) / 2.0 * 25.0) as usize][0];
        assert_eq!(caption.text, SAMPLE_SENTENCES[0].split(' ').take(word_count).collect::<Vec<_>>().join(" "));
    }
}

#[test]
fn lateness_offsets_the_segment_base_and_not_the_timestamps() {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    pipeline.get_element("r").set_property("lateness", 500_u32);
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    let segment = pipeline.get_pad("r.text").sticky_event::<gst::event::Segment>(0).unwrap();
    assert_eq!(
        segment.segment().downcast_ref::<gst::ClockTime>().unwrap().base(),
        Some(gst::ClockTime::from_mseconds(500))
    );
    assert_near(text.get_buffers()[0].0.start.seconds_f64(), get_sample_words()[0].start, 0.1);
}

#[test]
fn two_speakers_have_distinct_ids_and_share_the_text_pad() {
    let directory = TempDirectory::default();
    let second_sentences = ["bin blue at x zero again", "place white in o six now"];
    SyntheticClip::new(&second_sentences, 3).save(&directory.join("second.mp4")).unwrap();
    let side_by_side = support::commands::encode_video(
        &[&support::get_sample_path(), &directory.join("second.mp4")],
        "-filter_complex hstack",
        directory.join("both.mp4"),
    );
    let pipeline = create_pipeline(&format!("{} ! {RECOGNITION_BRANCH}", describe_decoder(&side_by_side)));
    let (text, json) = (pipeline.record_pad("r.text"), pipeline.record_pad("r.json"));
    pipeline.run();
    let (left, right): (Vec<_>, Vec<_>) = json.get_words().into_iter().partition(|word| word.r#box.unwrap()[0] < 0.5);
    assert_eq!(
        [get_texts(&left).join(" "), get_texts(&right).join(" ")],
        [get_sample_text(), second_sentences.join(" ")]
    );
    assert!(
        left.iter().all(|word| word.speaker == left[0].speaker)
            && right.iter().all(|word| word.speaker == left[0].speaker.map(|id| 1 - id))
    );
    text.validate_timeline();
    assert_eq!(text.get_buffers().len(), 5);
    let changes = text.get_events("rstranscribe/speaker-change");
    assert!(changes.len() >= 2 && changes.iter().all(|change| ["0", "1"].contains(&change.get("speaker").unwrap())));
}

#[test]
fn out_of_vocabulary_speech_produces_no_words_and_one_warning() {
    let directory = TempDirectory::default();
    let news = [
        "good evening here is tonights news",
        "heavy snow has closed many roads",
        "our reporter joins us from north wales",
    ];
    SyntheticClip::new(&news.repeat(2), 5).save(&directory.join("news.mp4")).unwrap();
    let pipeline =
        create_pipeline(&format!("{} ! {RECOGNITION_BRANCH}", describe_decoder(&directory.join("news.mp4"))));
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    assert_eq!(text.get_text(), "");
    assert_one_message_contains(&pipeline.get_warnings(), "51 words: a again at");
}

#[test]
fn greedy_decoding_transcribes_the_sample() {
    let words = support::words::recognize_words(&support::get_sample_path(), "videoconvert", "decoder=greedy");
    assert!(support::words::compute_token_wer(&get_texts(&get_sample_words()), &get_texts(&words)) < 20.0, "{words:?}");
}
