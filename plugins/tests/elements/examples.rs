//! Runs everything in `examples/`.

use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use lipread::subtitles::{Subtitle, to_srt};
use support::commands::{
    create_command, encode_video, extract_srt, get_build_directory, run_expecting_failure, run_successfully,
};
use support::words::parse_srt_words;
use support::{TempDirectory, get_repository_root};

use crate::*;

fn create_example_command(name: &str) -> std::process::Command {
    create_command(get_repository_root().join("examples").join(name))
}

fn run_example(name: &str, video: &Path, output: PathBuf) -> PathBuf {
    run_successfully(create_example_command(name).arg(video).arg(&output));
    output
}

/// Encodes the sample video as 1080p MPEG-TS. At 4 s a black corner turns white and a tone starts.
fn encode_programme(directory: &TempDirectory) -> PathBuf {
    let corner = "drawbox=w=64:h=64:c=black:t=fill,drawbox=w=64:h=64:c=white:t=fill:enable='gte(t,4)'";
    let mut ffmpeg = create_command("ffmpeg");
    ffmpeg.args(["-v", "error", "-i"]).arg(support::get_sample_path()).args([
        "-f",
        "lavfi",
        "-i",
        "aevalsrc='gte(t,4)*sin(3000*t)/2':s=48000",
    ]);
    ffmpeg.args(["-vf", &format!("scale=1440:1080,pad=1920:1080:240,{corner}")]);
    run_successfully(
        ffmpeg
            .args("-shortest -c:v libx264 -preset ultrafast -g 25 -c:a aac".split(' '))
            .arg(directory.join("programme.ts")),
    );
    directory.join("programme.ts")
}

/// Returns the first value of ffmpeg's frame metadata `key` after `filters`: a time in seconds.
fn find_metadata_time(video: &Path, option: &str, filters: &str, key: &str) -> f64 {
    let mut ffmpeg = create_command("ffmpeg");
    ffmpeg
        .args(["-v", "quiet", "-copyts", "-i"])
        .arg(video)
        .args([option, &format!("{filters}metadata=print:key={key}:file=-")]);
    let report = run_successfully(ffmpeg.args(["-f", "null", "-"]));
    report
        .split_once(&format!("{key}="))
        .unwrap_or_else(|| panic!("ffmpeg printed no {key}"))
        .1
        .lines()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

fn assert_audio_is_in_sync(video: &Path) {
    let flash_time = find_metadata_time(video, "-vf", "crop=48:48:0:0,blackdetect=d=0,", "lavfi.black_end");
    let tone_time = find_metadata_time(video, "-af", "silencedetect=n=-20dB:d=1,a", "lavfi.silence_end");
    assert_near(flash_time, tone_time, 0.04);
}

/// Detects captions by peak luma: the background is never as bright as the text.
fn assert_has_burnt_captions(video: &Path) {
    let mut ffmpeg = create_command("ffmpeg");
    ffmpeg
        .args(["-v", "quiet", "-i"])
        .arg(video)
        .args(["-vf", "crop=900:60:400:950,signalstats,metadata=print:key=lavfi.signalstats.YMAX:file=-"]);
    let report = run_successfully(ffmpeg.args(["-f", "null", "-"]));
    let has_caption: Vec<_> = report
        .lines()
        .filter_map(|line| line.split_once("YMAX="))
        .map(|(_, luma)| luma.parse::<u8>().unwrap() > 225)
        .collect();
    assert!(!has_caption[0] && has_caption.iter().filter(|has_caption| **has_caption).count() > 100, "{has_caption:?}");
}

#[test]
fn file_names_with_special_characters_convert_to_srt_webvtt_and_matroska() {
    let directory = TempDirectory::default();
    let video = directory.write("a \"b\" ! c's.mp4", std::fs::read(support::get_sample_path()).unwrap());
    for (name, output) in [("to-srt.sh", "a ! b.srt"), ("to-webvtt.sh", "out.vtt"), ("to-matroska.sh", "out.mkv")] {
        let srt = extract_srt(&run_example(name, &video, directory.join(output)));
        assert_eq!(parse_srt_words(&srt).join(" "), get_sample_text(), "{name}");
        assert_eq!(srt.matches("-->").count(), 3, "{name}");
    }
    let silent = encode_video(&[&video], "-t 0.4", directory.join("silent.mp4"));
    assert_eq!(
        std::fs::read_to_string(run_example("to-webvtt.sh", &silent, directory.join("out.vtt"))).unwrap(),
        "WEBVTT\n"
    );
}

#[test]
fn a_failed_example_preserves_the_existing_output() {
    let directory = TempDirectory::default();
    let (corrupt, output) = (directory.write("broken.mp4", "not a video"), directory.write("out.srt", "old"));
    assert!(
        run_expecting_failure(create_example_command("to-srt.sh").arg(corrupt).arg(&output)).contains("Invalid data")
    );
    assert_eq!((std::fs::read(output).unwrap(), directory.join("").read_dir().unwrap().count()), (b"old".into(), 2));
}

#[test]
fn burn_in_preserves_av_sync() {
    let directory = TempDirectory::default();
    let burnt_in = run_example("burn-in.sh", &encode_programme(&directory), directory.join("burnt.ts"));
    assert_has_burnt_captions(&burnt_in);
    assert_audio_is_in_sync(&burnt_in);
}

#[test]
fn burn_in_accepts_odd_frame_dimensions() {
    let directory = TempDirectory::default();
    let odd = encode_video(
        &[&support::get_sample_path()],
        "-t 1 -vf scale=481:361 -pix_fmt yuv444p",
        directory.join("odd.mkv"),
    );
    assert_eq!(support::clips::count_frames(&run_example("burn-in.sh", &odd, directory.join("burnt.mp4"))), 25);
}

#[test]
fn ffmpeg_decodes_the_closed_captions_before_and_after_burn_in() {
    let directory = TempDirectory::default();
    let captioned = run_example("cea608.sh", &support::get_sample_path(), directory.join("captioned.ts"));
    // At this frame rate the model may substitute one letter, so the closed captions are compared with its
    // hypothesis.
    let words = support::words::recognize_words(
        &support::get_sample_path(),
        "videoconvert ! videorate ! video/x-raw,framerate=30000/1001",
        "text-mode=word",
    );
    let (hypothesis, reference) = (support::words::get_texts(&words), get_sample_words());
    assert!(
        hypothesis.len() == reference.len()
            && hypothesis
                .iter()
                .zip(&reference)
                .filter(|(hypothesis, reference)| **hypothesis != reference.word)
                .count()
                <= 1,
        "{hypothesis:?}"
    );
    for video in [run_example("burn-in.sh", &captioned, directory.join("burnt.ts")), captioned] {
        let source = format!("movie={}[out+subcc]", video.display());
        let mut ffmpeg = create_command("ffmpeg");
        ffmpeg.args("-v error -real_time 1 -f lavfi -i".split(' ')).arg(source);
        let srt = run_successfully(ffmpeg.args("-map s -c:s text -f srt -".split(' ')));
        assert!(hypothesis.chunks(6).all(|sentence| srt.contains(&sentence.join(" "))), "{srt}");
    }
}

#[test]
fn caption_and_timecode_metas_pass_through() {
    use gst_video::{VideoCaptionMeta, VideoCaptionType, VideoTimeCodeMeta};
    let pipeline =
        create_sample_pipeline("timecodestamper ! lipcrop name=c draw=true ! lipread ! subtitleburn name=b ! fakesink");
    pipeline.add_buffer_probe("c.sink", |frame| {
        let data = [0xfc, frame.pts().unwrap().mseconds() as u8, 0x80];
        VideoCaptionMeta::add(frame.make_mut(), VideoCaptionType::Cea708Raw, &data);
    });
    let get_metas = |frame: &gst::Buffer| {
        (
            frame.meta::<VideoTimeCodeMeta>().unwrap().tc().to_string(),
            frame.meta::<VideoCaptionMeta>().unwrap().data().to_vec(),
        )
    };
    let [before, after] = ["c.sink", "b.src"].map(|pad| pipeline.collect_buffers(pad, get_metas));
    pipeline.run();
    assert!(before.lock().len() > 200 && *before.lock() == *after.lock());
}

#[test]
fn a_live_udp_stream_is_captioned_and_preserves_av_sync() {
    let directory = TempDirectory::default();
    let programme = encode_programme(&directory);
    let [input_socket, receiver] = [(); 2].map(|_| UdpSocket::bind("127.0.0.1:0").unwrap());
    let [input_uri, output_uri] =
        [&input_socket, &receiver].map(|socket| format!("udp://{}", socket.local_addr().unwrap()));
    drop(input_socket);
    let log = directory.write("log", "");
    let mut captioner = create_example_command("live.sh")
        .args([&input_uri, &output_uri])
        .stdout(std::fs::File::create(&log).unwrap())
        .spawn()
        .unwrap();
    support::pipeline::wait_until("live.sh to reach PLAYING", || {
        std::fs::read_to_string(&log).unwrap().contains("PLAYING")
    });
    let mut sender = create_command("ffmpeg");
    sender.args(["-v", "error", "-re", "-i"]).arg(programme).args([
        "-c",
        "copy",
        "-f",
        "mpegts",
        &format!("{input_uri}?pkt_size=1316&bitrate=8000000"),
    ]);
    let mut sender = sender.stdin(Stdio::null()).spawn().unwrap();

    let (mut received, mut packet) = (Vec::new(), [0; 2048]);
    receiver.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    while let Ok(length) = receiver.recv(&mut packet) {
        received.extend(&packet[..length]);
        receiver.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
    }
    run_successfully(create_command("kill").arg(captioner.id().to_string()));
    captioner.wait().unwrap();
    assert!(sender.wait().unwrap().success());
    println!("{}", std::fs::read_to_string(&log).unwrap());
    let received = directory.write("received.ts", received);
    assert_has_burnt_captions(&received);
    assert_audio_is_in_sync(&received);
}

#[test]
fn read_metas_prints_captions_with_their_faces() {
    let stdout = run_successfully(
        create_command(get_build_directory().join("examples/read-metas")).arg(support::get_sample_path()),
    );
    for sentence in presenter::SAMPLE_SENTENCES {
        assert!(stdout.lines().any(|line| line.contains("face 0 at [0.") && line.ends_with(sentence)), "{stdout}");
    }
}

#[test]
fn read_files_transcribes_a_video_without_the_plugin() {
    let stdout = run_successfully(
        create_command(get_build_directory().join("examples/read-files")).arg("grid").arg(support::get_sample_path()),
    );
    let words: Vec<_> = stdout.lines().filter_map(|line| line.rsplit('\t').next()).collect();
    assert_eq!(words.join(" "), get_sample_text());
}

#[test]
fn the_library_alone_gives_the_cues_of_the_element() {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    let to_subtitle = |(time, text): (std::ops::Range<gst::ClockTime>, String)| Subtitle {
        time: time.start.into()..time.end.into(),
        text,
    };
    let expected = to_srt(&text.get_buffers().into_iter().map(to_subtitle).collect::<Vec<_>>());
    let mut example = create_command(get_build_directory().join("examples/caption-file"));
    assert_eq!(run_successfully(example.arg("grid").arg(support::get_sample_path())), expected);
    assert_eq!(parse_srt_words(&expected).join(" "), get_sample_text());
}
