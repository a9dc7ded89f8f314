//! `lipread-subtitle` through its command line.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use lipread::model::Model;
use presenter::{SAMPLE_SENTENCES, SPOKEN_TEXT, SyntheticClip};
use support::TempDirectory;
use support::audio::{compute_wer, get_spoken_sample_path};
use support::commands::{
    create_command, create_launch_command, encode_video, extract_srt, get_build_directory, run_expecting_failure,
    run_successfully,
};
use support::pipeline::wait_until;

const PROGRAM: &str = env!("CARGO_BIN_EXE_lipread-subtitle");

fn create_subtitle_command(directory: &TempDirectory, arguments: &str) -> Command {
    let mut command = create_command(PROGRAM);
    command.env_remove("GST_PLUGIN_PATH").env("GST_REGISTRY", get_build_directory().join("bare-registry.bin"));
    command.current_dir(directory.join("")).args(arguments.split_whitespace());
    command
}

fn run_subtitle(directory: &TempDirectory, arguments: &str) -> String {
    run_successfully(&mut create_subtitle_command(directory, arguments))
}

/// Creates a directory with a copy of the sample video under each of `videos`.
fn create_video_directory(videos: &[&str]) -> TempDirectory {
    let directory = TempDirectory::default();
    videos.iter().for_each(|name| drop(directory.write(name, std::fs::read(support::get_sample_path()).unwrap())));
    directory
}

fn read_text(directory: &TempDirectory, name: &str) -> String {
    std::fs::read_to_string(directory.join(name)).unwrap()
}

/// Reads the non-hidden files under `root` recursively, keyed by relative path.
fn read_files(root: PathBuf) -> BTreeMap<String, Vec<u8>> {
    let read_entry =
        |path: PathBuf| (path.strip_prefix(&root).unwrap().display().to_string(), std::fs::read(path).unwrap());
    lipread::files::walk_directory(&root).flatten().map(read_entry).collect()
}

#[test]
fn each_output_format_matches_the_element_output() {
    let directory = create_video_directory(&["a.mp4"]);
    let report = run_subtitle(&directory, "a.mp4");
    assert!(report.contains("a.mp4 -> a.srt: 18 words, 0."), "{report}");
    let pipeline_srt = run_successfully(&mut create_launch_command(
        &support::get_sample_path(),
        "videoconvert ! lipcrop ! lipread ! srtenc ! fdsink",
    ));
    assert_eq!(read_text(&directory, "a.srt"), pipeline_srt);
    run_subtitle(&directory, "a.mp4 --format vtt");
    assert_eq!(extract_srt(&directory.join("a.vtt")), extract_srt(&directory.join("a.srt")));
    run_subtitle(&directory, "a.mp4 --format json");
    let words: Vec<support::words::Word> = serde_json::from_str(&read_text(&directory, "a.json")).unwrap();
    assert_eq!(support::words::get_texts(&words).join(" "), SAMPLE_SENTENCES.join(" "));
}

#[test]
fn an_empty_result_is_a_valid_file_with_a_warning() {
    let directory = TempDirectory::default();
    SyntheticClip::new(&["the market would come back after work", "people think they know most"], 5)
        .save(&directory.join("a.mp4"))
        .unwrap();
    let result = create_subtitle_command(&directory, "a.mp4 --format vtt").output().unwrap();
    let [report, warnings] = [result.stdout, result.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(result.status.success() && warnings.contains("warning: a.mp4: A face is speaking"), "{warnings}");
    let unrecognised_seconds = report.split_once(": 0 words, ").expect(&report).1.split(' ').next().unwrap();
    assert!(unrecognised_seconds.parse::<f64>().unwrap() > 2.0, "{report}");
    assert_eq!(read_text(&directory, "a.vtt"), "WEBVTT\n\n");
}

#[test]
fn directories_are_mirrored_and_output_name_collisions_are_resolved() {
    let directory = create_video_directory(&[
        "x/a.mp4",
        "x/deep/b.mp4",
        "x/deep/b.MOV",
        "y/a.mp4",
        "z/a.mp4",
        "x/it's \"odd\" ! #.mp4",
    ]);
    run_subtitle(&directory, "--out-dir out x y x/a.mp4");
    assert!(run_subtitle(&directory, "--out-dir out z/a.mp4 y").contains("1 read, 1 skipped"));
    let names: Vec<_> = read_files(directory.join("out")).into_keys().collect();
    assert_eq!(names, ["a.2.srt", "a.3.srt", "a.srt", "deep/b.MOV.srt", "deep/b.mp4.srt", "it's \"odd\" ! #.srt"]);
}

#[test]
fn only_stale_generated_output_is_replaced_and_the_trainer_rejects_generated_output() {
    let directory = create_video_directory(&["own.mp4", "foreign.mp4", "edited.mp4"]);
    directory.write("foreign.srt", "");
    assert!(run_subtitle(&directory, ".").contains("2 read, 1 skipped"));
    assert!(run_subtitle(&directory, ".").contains("0 read, 3 skipped"));
    let mut train = create_command(get_build_directory().join("lipread-train"));
    let stderr = run_expecting_failure(train.args(["prepare", "grid"]).arg(directory.join("")));
    assert!(stderr.contains("made by lipread-subtitle"), "{stderr}");

    let corrected = read_text(&directory, "edited.srt").replace("red", "blue");
    directory.write("edited.srt", &corrected);
    let mut strict_model = Model::open("grid").unwrap();
    strict_model.metadata.decoding.patient_evidence = 100.0;
    strict_model.save(&directory.join("strict")).unwrap();
    assert!(run_subtitle(&directory, ". --model strict").contains("1 read, 2 skipped"));
    assert_eq!([read_text(&directory, "own.srt"), read_text(&directory, "edited.srt")], [String::new(), corrected]);
    run_subtitle(&directory, "foreign.mp4 --overwrite");
    assert!(read_text(&directory, "foreign.srt").contains(SAMPLE_SENTENCES[0]));
}

#[test]
fn invalid_files_are_reported_and_the_others_are_processed() {
    let directory = create_video_directory(&["good.mp4"]);
    directory.write("empty.mp4", "");
    directory.write("text.mp4", "not a video, and not meant to be one");
    for (name, options) in [("cut.mkv", ""), ("cut-too.mp4", "-movflags faststart")] {
        let complete =
            std::fs::read(encode_video(&[&support::get_sample_path()], options, directory.join(name))).unwrap();
        directory.write(name, &complete[..complete.len() / 2]);
    }
    run_successfully(
        create_command("ffmpeg").args("-v error -f lavfi -i sine=d=1".split(' ')).arg(directory.join("audio-only.mp4")),
    );
    for flags in ["--out-dir plain", "--out-dir burnt --burn"] {
        let stderr = run_expecting_failure(&mut create_subtitle_command(&directory, &format!(". missing.mp4 {flags}")));
        for expected in [
            "empty.mp4: the file is empty",
            "text.mp4",
            "cut.mkv: the file is truncated",
            "cut-too.mp4",
            "audio-only.mp4: the file has no video",
            "missing.mp4",
        ] {
            assert!(stderr.contains(expected), "{expected}: {stderr}");
        }
    }
    assert_eq!(read_files(directory.join("plain")).into_keys().collect::<Vec<_>>(), ["good.srt"]);
    assert!(
        run_expecting_failure(&mut create_subtitle_command(&directory, "good.mp4 --model nonesuch"))
            .contains("nonesuch")
    );
}

#[test]
fn a_burnt_in_copy_keeps_every_audio_track_and_is_not_reprocessed() {
    let directory = TempDirectory::default();
    let mut ffmpeg = create_command("ffmpeg");
    let tracks = "-f lavfi -i sine=d=9 -map 0:v -map 1 -map 1 -c:v copy -c:a:0 ac3 -c:a:1 pcm_s16le";
    run_successfully(
        ffmpeg
            .args(["-v", "error", "-i"])
            .arg(support::get_sample_path())
            .args(tracks.split(' '))
            .arg(directory.join("a.mkv")),
    );
    run_subtitle(&directory, "--burn --modality video .");
    let copy = directory.join("a.captioned.mp4");
    let streams = run_successfully(
        create_command("ffprobe").args("-v error -of csv=p=0 -show_entries stream=codec_name".split(' ')).arg(&copy),
    );
    assert_eq!((streams.matches("h264").count(), streams.matches("aac").count()), (1, 2));
    assert_eq!(support::clips::count_frames(&copy), support::clips::count_frames(&support::get_sample_path()));
    assert!(run_subtitle(&directory, "--burn --modality video .").contains("0 read, 1 skipped"));
}

#[test]
fn a_killed_run_leaves_only_complete_files_and_resumes_to_the_same_output() {
    let names: Vec<_> = (0..12).map(|index| format!("in/{index}.mp4")).collect();
    let directory = create_video_directory(&names.iter().map(String::as_str).collect::<Vec<_>>());
    run_subtitle(&directory, "in --out-dir complete");
    let mut command = Command::new(PROGRAM);
    let mut child = command
        .current_dir(directory.join(""))
        .args(["in", "--out-dir", "killed", "--jobs", "2"])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the first output file", || directory.join("killed/0.srt").exists());
    child.kill().unwrap();
    child.wait().unwrap();
    let (complete, partial) = (read_files(directory.join("complete")), read_files(directory.join("killed")));
    assert!(partial.iter().all(|(name, content)| complete.get(name) == Some(content)));
    assert!(run_subtitle(&directory, "in --out-dir killed").contains(&format!("{} skipped", partial.len())));
    assert_eq!(read_files(directory.join("killed")), complete);
}

#[test]
fn the_modality_depends_on_the_streams_and_flags() {
    let directory = create_video_directory(&["silent.mp4"]);
    directory.write("spoken.mp4", std::fs::read(get_spoken_sample_path()).unwrap());
    // Neither of these needs the audio model.
    for arguments in ["silent.mp4", "spoken.mp4 --model grid"] {
        let report = run_successfully(
            create_subtitle_command(&directory, arguments)
                .env("HF_HOME", directory.join("empty"))
                .env("HF_HUB_OFFLINE", "1"),
        );
        assert!(report.contains("of unrecognised speech"), "{report}");
    }
    let stderr = run_expecting_failure(
        create_subtitle_command(&directory, "spoken.mp4")
            .env("HF_HOME", directory.join("empty"))
            .env("HF_HUB_OFFLINE", "1"),
    );
    assert!(stderr.contains("HF_HUB_OFFLINE is set"), "{stderr}");
    assert!(
        run_expecting_failure(&mut create_subtitle_command(&directory, "silent.mp4 --modality audio"))
            .contains("no audio stream")
    );
}

#[support::requires(audio_models)]
#[test]
fn a_file_with_audio_is_transcribed_from_its_audio() {
    let directory = create_video_directory(&[]);
    directory.write("spoken.mp4", std::fs::read(get_spoken_sample_path()).unwrap());
    assert!(run_subtitle(&directory, "spoken.mp4").contains("34 words from audio"));
    assert_eq!(
        compute_wer(SPOKEN_TEXT, &support::words::parse_srt_words(&read_text(&directory, "spoken.srt")).join(" ")),
        0.0
    );
    assert!(run_subtitle(&directory, "spoken.mp4").contains("0 read, 1 skipped"));
    for (modality, has_speakers) in [("audio-visual --burn", true), ("audio", false)] {
        run_subtitle(&directory, &format!("spoken.mp4 --format json --modality {modality}"));
        let words: Vec<support::words::Word> = serde_json::from_str(&read_text(&directory, "spoken.json")).unwrap();
        assert!(words.len() == 34 && words.iter().all(|word| word.speaker.is_some() == has_speakers), "{words:?}");
    }
    assert_eq!(
        support::clips::count_frames(&directory.join("spoken.captioned.mp4")),
        support::clips::count_frames(&get_spoken_sample_path())
    );
}

#[test]
fn an_invalid_provenance_record_is_an_error_until_overwritten() {
    let directory = create_video_directory(&["a.mp4"]);
    directory.write("a.srt", "");
    directory.write(".a.srt.lipread", "[{}]");
    let error = run_expecting_failure(&mut create_subtitle_command(&directory, "a.mp4"));
    assert!(error.contains("cannot parse the provenance record") && error.contains(".a.srt.lipread"), "{error}");
    run_successfully(&mut create_subtitle_command(&directory, "a.mp4 --overwrite"));
    assert!(run_successfully(&mut create_subtitle_command(&directory, "a.mp4")).contains("skipped as finished"));
}
