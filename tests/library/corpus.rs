use lipread::train::data::{Clip, SkippedClips, Split, Transcripts, load_corpus};
use support::TempDirectory;

use crate::assert_contains;

pub fn load_split(path: &std::path::Path, split: Split) -> anyhow::Result<Vec<Clip>> {
    let mut skipped = SkippedClips::default();
    let clips = load_corpus(path, split, Transcripts::Required, &mut skipped)?;
    skipped.ensure_no_errors().and(Ok(clips))
}

fn load_train_split(path: &std::path::Path) -> anyhow::Result<Vec<Clip>> {
    load_split(path, Split::Train)
}

const LIST: &str = "video\tspeaker\ttext\na.mp4\ts1\tgo left\nb.mp4\ts2\tstop café\n";

fn create_corpus_directory() -> TempDirectory {
    let directory = TempDirectory::default();
    directory.write("a.mp4", "");
    directory.write("a.align", "0 5000 sil\r\n5000 12500 go\r\n12500 25000 left\r\n");
    directory.write("b.mp4", "");
    directory
}

#[test]
fn list_yields_clips_with_word_timings() {
    let directory = create_corpus_directory();
    let clip = |video, speaker: &str, words: [&str; 2], spans| Clip {
        video: directory.join(video),
        speaker: speaker.into(),
        words: words.map(String::from).into(),
        spans,
        ..Default::default()
    };
    let expected = [
        clip("a.mp4", "s1", ["go", "left"], Some(vec![0.2..0.5, 0.5..1.0])),
        clip("b.mp4", "s2", ["stop", "café"], None),
    ];
    assert_eq!(load_train_split(&directory.write("list.tsv", LIST)).unwrap(), expected);
}

#[test]
fn list_parsing_is_independent_of_encoding_and_delimiter() {
    let directory = create_corpus_directory();
    let expected = load_train_split(&directory.write("list.tsv", LIST)).unwrap();
    let utf16 = format!("\u{feff}{LIST}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variant = [
        format!("\u{feff}{}", LIST.replace('\n', "\r\n")),
        LIST.replace('\t', ","),
        LIST.replace('\t', "; "),
        LIST.replace('\n', "\n\n\t\t\n"),
        LIST.replace("video", "Video").replace("go left", "\"Go, LEFT!\""),
        format!("Our clips\n\n{}", LIST.trim_end()),
        "text\tnotes\tvideo\tspeaker\ngo left\t\ta.mp4\ts1\nstop café\tblurred\tb.mp4\tS2".into(),
    ];
    for bytes in variant.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(
            load_train_split(&directory.write("list.tsv", &bytes)).unwrap(),
            expected,
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn malformed_list_is_rejected_with_the_cause() {
    let directory = create_corpus_directory();
    for (list, cause) in [
        (&b"a.mp4\ts1\tgo left\n"[..], "no header row"),
        (b"", "no header row"),
        (b"video\ttext\n", "no videos"),
        (b"video\ttext\nb.mp4\tyes\nc.mp4\tno\n", "line 3"),
        (b"video\ttext\nc.mp4\tno\n", "c.mp4\" does not exist"),
        (b"video\tspeaker\ttext\nb.mp4\tyes\n", "the row has 2 columns"),
        (b"video\ttext\na.mp4\tgo right\n", "its .align file contains \"go left\""),
        (b"video\ttext\nb.mp4\tcaf\xe9\n", "not UTF-8"),
    ] {
        assert_contains(load_train_split(&directory.write("list.tsv", list)).unwrap_err(), cause);
    }
    for (timings, cause) in [("0 0.5 go", "a.align, line 1"), ("\n", "a.align is empty")] {
        directory.write("a.align", timings);
        assert_contains(load_train_split(&directory.write("list.tsv", LIST)).unwrap_err(), cause);
    }
}

#[test]
fn directory_yields_only_videos_with_transcripts() {
    let directory = create_corpus_directory();
    directory.write("b.txt", "Stop.\n");
    directory.write("untranscribed.mp4", "");
    let words: Vec<_> =
        load_train_split(&directory.join("")).unwrap().into_iter().map(|clip| clip.words.join(" ")).collect();
    assert_eq!(words, ["go left", "stop"]);
}

const SRT: &str = "1\n00:00:01,000 --> 00:00:02,500\nANNA: Good <i>evening</i>,\n[door slams] Mr Smith &amp; co.\n\n\
    2\n00:00:03,000 --> 00:00:04,000\n♪ la la ♪\n\n3\n00:00:05,000 --> 00:00:06,250\n- It’s 5 o'clock! (laughs)\n";

fn load_cues(name: &str, subtitles: impl AsRef<[u8]>) -> anyhow::Result<Vec<(String, f32, f32)>> {
    let directory = TempDirectory::default();
    directory.write("news/a.MKV", "");
    directory.write(&format!("news/{name}"), subtitles);
    let cue = |Clip { words, cue, .. }| (words.join(" "), cue.clone().unwrap().start, cue.unwrap().end);
    Ok(load_train_split(&directory.join(""))?.into_iter().map(cue).collect())
}

#[test]
fn subtitle_parsing_is_independent_of_encoding_and_format() {
    let expected = load_cues("a.srt", SRT).unwrap();
    assert_eq!(expected, [("good evening mr smith co".into(), 1.0, 2.5), ("it's 5 o'clock".into(), 5.0, 6.25)]);
    let utf16: Vec<_> = format!("\u{feff}{SRT}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load_cues("A.SRT", utf16).unwrap(), expected);
    let webvtt =
        SRT.replace(",0", ".0").replace(",500", ".500 line:0").replace(",2", ".2").replace("ANNA: ", "<v Anna>");
    for (name, variant) in [
        ("a.srt", format!("\u{feff}{}", SRT.replace('\n', "\r\n"))),
        ("a.srt", SRT.replace('\n', "\r")),
        ("a.srt", SRT.replace('\n', " \n\n")),
        ("a.srt", SRT.replace("\n\n", "\n")),
        ("a.en.srt", SRT.replace(",500", ".5").to_uppercase().replace("&AMP;", "&")),
        ("a.vtt", format!("WEBVTT\n\nNOTE not spoken\n\n{}", webvtt.replace("00:00:", "00:"))),
    ] {
        assert_eq!(load_cues(name, &variant).unwrap(), expected, "{variant}");
    }
}

#[test]
fn invalid_subtitles_are_rejected_with_the_cause() {
    assert_contains(load_cues("a.srt", SRT.replace("00:00:02,500", "soon")).unwrap_err(), "is not a timing line");
    assert_contains(load_cues("a.srt", SRT.replace("02,500", "00,500")).unwrap_err(), "ends before it starts");
    assert_contains(load_cues("a.srt", "Good evening.").unwrap_err(), "neither SRT nor WebVTT");
    assert_contains(load_cues("a.srt", b"1\n00:00:01,000 --> 00:00:02,500\ncaf\xe9").unwrap_err(), "not UTF-8");
}

#[test]
fn roll_up_subtitle_lines_are_deduplicated() {
    let roll_up = "00:00:01,000 --> 00:00:02,000\none\n\n00:00:02,000 --> 00:00:03,000\none\ntwo\n";
    assert_eq!(load_cues("a.srt", roll_up).unwrap(), [("one".into(), 1.0, 2.0), ("two".into(), 2.0, 3.0)]);
}

#[test]
fn lrs_and_grid_layouts_are_loaded() {
    let table = "Text:  GO {LG} ON\nConf:  4\n\nWORD START END ASDSCORE\nGO 0.1 0.3 5\n{LG} 0.3 0.4 1\nON 0.4 0.6 4\n";
    let files = [
        ("lrs3/pretrain/talk/1", table),
        ("lrs3/trainval/talk/2", "Text:  STOP\nConf:  3\n"),
        ("lrs3/test/talk/3", "Text:  WAIT\n"),
        ("lrs2/mvlrs_v1/main/55/1", "Text:  YES\n"),
        ("lrs2/mvlrs_v1/main/55/2", "Text:  NO\n"),
    ];
    let directory = TempDirectory::default();
    for (clip, text) in files {
        directory.write(&format!("{clip}.mp4"), "");
        directory.write(&format!("{clip}.txt"), text);
    }
    directory.write("lrs2/train.txt", "55/1\n");
    directory.write("lrs2/test.txt", "55/2 NF\n");
    for (speaker, word) in [("s1", "bin"), ("s2", "lay")] {
        directory.write(&format!("grid/{speaker}/same.mpg"), "");
        directory.write(&format!("grid/alignments/{speaker}/same.align"), format!("0 25000 {word}"));
    }
    let load_transcripts = |path, split| {
        let clips = load_split(&directory.join(path), split).unwrap();
        clips.iter().map(|clip| format!("{}: {}", clip.speaker, clip.words.join(" "))).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(
        [load_transcripts("lrs3", Split::Train), load_transcripts("lrs3", Split::Test)],
        ["talk: go on, talk: stop", "talk: wait"]
    );
    assert_eq!([load_transcripts("lrs2", Split::Train), load_transcripts("lrs2", Split::Test)], ["55: yes", "55: no"]);
    assert_eq!(load_transcripts("grid", Split::Train), "s1: bin, s2: lay");
    assert_eq!(load_train_split(&directory.join("lrs3")).unwrap()[0].spans, Some(vec![0.1..0.3, 0.4..0.6]));
}

#[test]
fn cn_cvs_lists_are_decoded_with_their_token_list() {
    let directory = TempDirectory::default();
    for video in ["news/n001/video/a.mp4", "speech/s00002/video/b.mp4"] {
        directory.write(&format!("cncvs/{video}"), "");
    }
    directory.write("cncvs/train.csv", "\u{feff}cncvs,news/n001/video/a.mp4,75,2 3 1 4\r\n\r\n");
    directory.write("cncvs/valid.csv", "cncvs,speech/s00002/video/b.mp4,50,4 2 6 7\n");
    let load_transcripts = |path: &str, split| {
        let clips = load_split(&directory.join(path), split)?;
        anyhow::Ok(clips.iter().map(|clip| format!("{}: {}", clip.speaker, clip.words.join(" "))).collect::<String>())
    };
    assert_contains(load_transcripts("cncvs", Split::Train).unwrap_err(), "token list named *units.txt");
    directory.write("cncvs/char_units.txt", "<unk> 1\n▁ 2\n你 3\n好 4\n\u{13} 5\nO 6\nK 7\n");
    assert_eq!(load_transcripts("cncvs", Split::Train).unwrap(), "n001: 你 好");
    assert_eq!(load_transcripts("cncvs", Split::Val).unwrap(), "s00002: 好 ok");
    assert_eq!(load_transcripts("cncvs/valid.csv", Split::Test).unwrap(), "s00002: 好 ok");
    assert_contains(load_transcripts("cncvs", Split::Test).unwrap_err(), "test.csv");
    for (row, cause) in
        [("a.mp4,75,8", "line 2: the token list has no id \"8\""), ("c.mp4,75,3", "c.mp4\" does not exist")]
    {
        directory.write("cncvs/test.csv", format!("cncvs,news/n001/video/a.mp4,75,3\ncncvs,news/n001/video/{row}"));
        assert_contains(load_transcripts("cncvs", Split::Test).unwrap_err(), cause);
    }
}

#[test]
fn videos_need_no_transcripts_for_negatives_and_audio_labels() {
    let directory = create_corpus_directory();
    let load_word_counts = |name: &str, transcripts| {
        let clips = load_corpus(&directory.join(name), Split::Train, transcripts, &mut SkippedClips::default());
        clips.unwrap().iter().map(|clip| clip.words.len()).collect::<Vec<_>>()
    };
    directory.write("bare.csv", "Video\r\na.mp4\r\nb.mp4\r\n");
    directory.write("trimmed.tsv", "video\tspeaker\ttext\na.mp4\ts1\nb.mp4\ts2\t\n");
    for name in ["", "bare.csv", "trimmed.tsv"] {
        assert_eq!(load_word_counts(name, Transcripts::Optional), [2, 0], "{name}");
        assert_eq!(load_word_counts(name, Transcripts::Ignored), [0, 0], "{name}");
    }
    assert_eq!(load_word_counts("a.mp4", Transcripts::Ignored), [0]);
}
