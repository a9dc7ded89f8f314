//! Pipelines that can deadlock on an element that holds video or delays text. All use default queue sizes.

use support::TempDirectory;
use support::commands::{create_command, create_launch_command, encode_video, extract_srt, run_successfully};
use support::words::parse_srt_words;

use crate::*;

#[test]
fn a_muxer_receives_every_word_with_any_upstream_video_branch() {
    let directory = TempDirectory::default();
    let with_pauses =
        encode_video(&[&support::get_sample_path()], "-vf tpad=start=50:stop=150", directory.join("pauses.mp4"));
    let encoder = "x264enc speed-preset=ultrafast";
    for (mode, video, muxer) in [
        ("cue", format!("queue ! {encoder} ! queue"), "matroskamux"),
        ("cue", format!("{encoder} tune=zerolatency"), "matroskamux"),
        ("word", encoder.into(), "matroskamux"),
        ("cue", format!("subtitleburn ! {encoder} ! queue"), "matroskamux"),
        ("cue", format!("queue ! {encoder} ! queue"), "mp4mux"),
        ("cue", format!("{encoder} tune=zerolatency"), "mp4mux"),
    ] {
        let file = directory.join("out");
        let downstream = format!(
            "videoconvert ! lipcrop ! lipread name=r text-mode={mode} ! {video} ! {muxer} name=mux ! filesink location={} \
             r.text ! queue ! mux.subtitle_0",
            file.display()
        );
        run_successfully(&mut create_launch_command(&with_pauses, &downstream));
        assert_eq!(parse_srt_words(&extract_srt(&file)).join(" "), get_sample_text(), "{video} ! {muxer}");
    }
}

#[test]
fn a_text_branch_beside_mp4mux_gets_gaps_and_no_empty_samples() {
    let directory = TempDirectory::default();
    let (srt, mp4) = (directory.join("out.srt"), directory.join("out.mp4"));
    let pipeline = create_sample_pipeline(&format!(
        "lipcrop ! lipread name=r ! queue ! x264enc speed-preset=ultrafast ! queue ! mp4mux name=mux ! filesink location={} \
         r.text ! tee name=t ! queue ! mux.subtitle_0  t. ! queue ! srtenc name=srt ! filesink location={} async=false",
        mp4.display(),
        srt.display()
    ));
    let text = pipeline.record_pad("srt.sink");
    pipeline.run();
    text.validate_timeline();
    for subtitles in [std::fs::read_to_string(srt).unwrap(), extract_srt(&mp4)] {
        assert_eq!(parse_srt_words(&subtitles).join(" "), get_sample_text());
    }
}

#[test]
fn a_muxer_that_blocks_the_audio_while_it_waits_for_text_does_not_hang() {
    let directory = TempDirectory::default();
    let (input, output) = (directory.join("in.mp4"), directory.join("out.mkv"));
    let mut ffmpeg = create_command("ffmpeg");
    ffmpeg.args(["-v", "error", "-i"]).arg(support::get_sample_path());
    run_successfully(ffmpeg.args("-f lavfi -i sine -shortest -c:v copy".split(' ')).arg(&input));
    let pipeline = create_pipeline(&format!(
        "filesrc location={} ! qtdemux name=d  d.audio_0 ! queue ! aacparse ! mux. \
         d.video_0 ! queue ! avdec_h264 ! lipcrop ! lipread name=r ! x264enc speed-preset=ultrafast tune=zerolatency \
         ! queue max-size-time=0 max-size-bytes=0 max-size-buffers=0 ! matroskamux name=mux ! filesink location={} \
         r.text ! queue ! mux.subtitle_0",
        input.display(),
        output.display()
    ));
    pipeline.run();
    assert_eq!(parse_srt_words(&extract_srt(&output)).join(" "), get_sample_text());
}

#[test]
fn text_that_joins_another_branch_of_the_video_does_not_deadlock() {
    for (consumer, pad) in [("textoverlay", "text_sink"), ("subtitleburn", "text_sink"), ("matroskamux", "subtitle_0")]
    {
        let pipeline = create_sample_pipeline(&format!(
            "tee name=t ! queue ! lipcrop ! lipread name=r  t. ! queue ! {consumer} name=o ! fakesink  r.text ! queue ! o.{pad}"
        ));
        let text = pipeline.record_pad("r.text");
        pipeline.run();
        assert_eq!(text.get_text(), get_sample_text(), "{consumer}");
        assert_one_message_contains(&pipeline.get_warnings(), "queue max-size-time");
    }
}

#[test]
fn textoverlay_and_subtitleburn_receive_their_text_in_time() {
    for overlay in ["textoverlay", "subtitleburn"] {
        let pipeline = create_sample_pipeline(&format!(
            "lipcrop ! lipread name=r ! queue ! {overlay} name=o ! fakesink  r.text ! queue ! o.text_sink"
        ));
        let text = pipeline.record_pad("o.text_sink");
        pipeline.run();
        assert_eq!(text.get_text(), get_sample_text());
    }
}

#[test]
fn a_1080p_monitor_branch_is_not_starved_and_warnings_name_the_queue_setting() {
    let upscale = "videoscale method=0 ! video/x-raw,width=1920,height=1080,pixel-aspect-ratio=1/1";
    let pipeline = create_sample_pipeline(&format!(
        "{upscale} ! tee name=t ! queue ! fakesink name=monitor  t. ! queue ! lipcrop ! lipread name=r ! subtitleburn ! fakesink name=video"
    ));
    let [monitored, captioned] =
        ["monitor.sink", "video.sink"].map(|pad| pipeline.collect_buffers(pad, |frame| frame.pts()));
    pipeline.run();
    assert_eq!(*monitored.lock(), *captioned.lock());
    assert_eq!(get_stat::<u64>(&pipeline, "words"), 18);
    assert!(pipeline.get_warnings().iter().all(|warning| warning.contains("queue max-size-time")));
}

#[test]
fn a_transport_stream_with_audio_prerolls() {
    let directory = TempDirectory::default();
    let (silent, programme) =
        (encode_video(&[&support::get_sample_path()], "", directory.join("silent.ts")), directory.join("programme.ts"));
    run_successfully(
        create_command("ffmpeg")
            .args(["-v", "error", "-i"])
            .arg(silent)
            .args("-f lavfi -i sine -shortest -c:v copy -c:a aac".split(' '))
            .arg(&programme),
    );
    let pipeline = create_pipeline(&format!(
        "filesrc location={} ! tsdemux name=d  d. ! queue ! aacparse ! fakesink  \
         d. ! queue ! h264parse ! avdec_h264 ! lipcrop ! lipread name=r latency=3000 ! subtitleburn ! fakesink",
        programme.display()
    ));
    pipeline.run();
    assert_eq!(get_stat::<u64>(&pipeline, "words"), 18);
}

#[test]
fn a_small_fixed_buffer_pool_is_not_exhausted() {
    use gst::prelude::*;
    let pipeline = create_pipeline(
        "appsrc name=camera format=time caps=video/x-raw,format=GRAY8,width=64,height=64,framerate=25/1 is-live=true ! lipcrop ! lipread ! subtitleburn ! fakesink name=video enable-last-sample=false",
    );
    let frames = pipeline.collect_buffers("video.sink", |_| ());
    let (camera, pool) =
        (pipeline.get_element("camera").downcast::<gst_app::AppSrc>().unwrap(), gst::BufferPool::new());
    let mut config = pool.config();
    config.set_params(None, 64 * 64, 4, 4);
    pool.set_config(config).unwrap();
    pool.set_active(true).unwrap();
    pipeline.play();
    for index in 0..50 {
        let mut frame = pool.acquire_buffer(None).unwrap();
        frame.make_mut().set_pts(gst::ClockTime::from_mseconds(40 * index));
        camera.push_buffer(frame).unwrap();
    }
    assert!(frames.lock().len() < 40, "the element released its held frames early to free the pool");
    camera.end_of_stream().unwrap();
    pipeline.run();
    assert_eq!(frames.lock().len(), 50);
}
