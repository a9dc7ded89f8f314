//! GRID clips with reference word alignments.

use std::path::{Path, PathBuf};

use crate::commands::{create_command, encode_video, run_successfully};
use crate::words::Word;

const GRID_FRAME_RATE: f64 = 25.0;

pub struct ConcatenatedVideo {
    pub video: PathBuf,
    pub words: Vec<Word>,
    pub duration_seconds: f64,
}

/// The video paths in the first column of the TSV file `list`.
pub fn list_clips(list: &Path) -> Vec<PathBuf> {
    let rows = std::fs::read_to_string(list).unwrap();
    rows.lines().skip(1).map(|row| list.with_file_name(row.split('\t').next().unwrap())).collect()
}

/// Concatenates GRID clips into one MP4 with B-frames and no markers at the clip boundaries.
pub fn concatenate_clips(clips: &[PathBuf], output_path: PathBuf) -> ConcatenatedVideo {
    let (mut words, mut duration_seconds, mut script) = (Vec::new(), 0.0, String::from("ffconcat version 1.0\n"));
    for clip in clips {
        words.extend(load_alignment(clip).into_iter().map(|word| word.shift_time(duration_seconds)));
        duration_seconds += count_frames(clip) as f64 / GRID_FRAME_RATE;
        script += &format!("file '{}'\n", clip.display());
    }
    let list = output_path.with_extension("ffconcat");
    std::fs::write(&list, script).unwrap();
    ConcatenatedVideo {
        video: encode_video(&[&list], "-vf setpts=N/25/TB -r 25 -bf 3", output_path),
        words,
        duration_seconds,
    }
}

/// Loads the words of the `.align` file next to `clip`, without the silence labels.
pub fn load_alignment(clip: &Path) -> Vec<Word> {
    let parse_line = |line: &str| {
        let [start, end, word] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("expected start, end and word, got {line:?}")
        };
        let [start, end] = [start, end].map(|ticks| ticks.parse::<f64>().unwrap() / 25_000.0);
        Word { word: word.into(), start, end, ..Default::default() }
    };
    let lines = std::fs::read_to_string(clip.with_extension("align")).unwrap();
    lines.lines().map(parse_line).filter(|word| !["sil", "sp"].contains(&word.word.as_str())).collect()
}

pub fn count_frames(video: &Path) -> usize {
    let mut ffprobe = create_command("ffprobe");
    ffprobe.args("-v error -select_streams v -count_packets -show_entries stream=nb_read_packets -of json".split(' '));
    let report: serde_json::Value = serde_json::from_str(&run_successfully(ffprobe.arg(video))).unwrap();
    report["streams"][0]["nb_read_packets"].as_str().unwrap().parse().unwrap()
}
