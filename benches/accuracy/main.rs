//! Accuracy on real clips through `gst-launch-1.0`. Arguments select the rows whose labels contain them.
//! `LIPREAD_MODEL` selects the model.

mod degradations;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use support::clips::{ConcatenatedVideo, concatenate_clips, count_frames, list_clips, load_alignment};
use support::commands::encode_video;
use support::words::{Word, compute_timing_errors, compute_token_wer, get_texts};
use support::{TempDirectory, formats, is_benchmark_selected};

fn compute_video_wer(input: &ConcatenatedVideo, words: &[Word]) -> f64 {
    compute_token_wer(&get_texts(&input.words), &get_texts(words))
}

/// Formats the mean WER of each speaker's clips, and of the clips that do not begin with "bin blue".
fn format_wer_by_group(clips: &[PathBuf], words: &[Word]) -> String {
    let (mut groups, mut start) = (BTreeMap::<_, Vec<_>>::new(), 0.0);
    for clip in clips {
        let span = start..start + count_frames(clip) as f64 / 25.0;
        let hypothesis: Vec<_> = words.iter().filter(|word| span.contains(&word.start)).cloned().collect();
        let (reference, speaker) =
            (load_alignment(clip), clip.parent().unwrap().file_name().unwrap().to_str().unwrap());
        let prefix_group = (!get_texts(&reference).starts_with(&["bin", "blue"])).then_some("not \"bin blue\"");
        let wer = compute_token_wer(&get_texts(&reference), &get_texts(&hypothesis));
        prefix_group.into_iter().chain([speaker]).for_each(|group| groups.entry(group).or_default().push(wer));
        start = span.end;
    }
    let format_mean =
        |(group, rates): (&str, Vec<f64>)| format!("{group} {:.1}%", rates.iter().sum::<f64>() / rates.len() as f64);
    groups.into_iter().map(format_mean).collect::<Vec<_>>().join(", ")
}

fn main() {
    let data_directory = support::get_test_data_directory();
    let (directory, model) = (TempDirectory::default(), support::get_benchmark_model_property());
    let recognize = |video: &Path, properties: &str| {
        support::words::recognize_words(video, "videoconvert", &format!("{model} {properties}"))
    };
    let load_list = |name: &str| list_clips(&data_directory.join(format!("grid/{name}.tsv")));
    let lists = ["val", "unseen", "hard"]
        .map(|name| (name, concatenate_clips(&load_list(name), directory.join(&format!("{name}.mp4")))));
    for (name, input) in lists.iter().filter(|_| is_benchmark_selected("lists")) {
        let words = ["", "text-mode=word", "min-confidence=0"].map(|properties| recognize(&input.video, properties));
        let [default_wer, word_mode_wer, unfiltered_wer] =
            words.each_ref().map(|words| compute_video_wer(input, words));
        println!(
            "{name}: WER {default_wer:.1}%; text-mode=word {word_mode_wer:.1}%; min-confidence=0 {unfiltered_wer:.1}%"
        );
        println!("  {}", format_wer_by_group(&load_list(name), &words[0]));
    }
    let [(_, val), (_, unseen), _] = &lists;
    for (name, options) in
        degradations::DEGRADATIONS.into_iter().filter(|(name, _)| is_benchmark_selected(&format!("degradation {name}")))
    {
        let video = degradations::degrade_video(&val.video, options, directory.join("degradation.mp4"));
        println!("degradation {name}: WER {:.1}%", compute_video_wer(val, &recognize(&video, "")));
    }
    if is_benchmark_selected("timing") {
        let errors = compute_timing_errors(&val.words, &recognize(&val.video, ""));
        for (statistic, [start, end]) in [("median", errors.median), ("95th percentile", errors.p95)] {
            println!("timing: starts {:.0} ms, ends {:.0} ms ({statistic})", start * 1000.0, end * 1000.0);
        }
    }
    if is_benchmark_selected("pair") {
        let side_by_side = encode_video(
            &[&val.video, &unseen.video],
            "-filter_complex [1]tpad=stop=-1[right];[0][right]hstack=shortest=1",
            directory.join("pair.mp4"),
        );
        let (left, right): (Vec<_>, Vec<_>) =
            recognize(&side_by_side, "").into_iter().partition(|word| word.r#box.unwrap()[0] < 0.5);
        println!("pair: val {:.1}%, unseen {:.1}%", compute_video_wer(val, &left), compute_video_wer(unseen, &right));
    }
    if is_benchmark_selected("negatives") {
        let list_directory = |path: PathBuf| path.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        let mut sets: Vec<(_, Vec<_>)> = ["test", "programmes"]
            .map(|name| (name, list_clips(&data_directory.join(format!("speech/{name}.tsv")))))
            .into();
        sets.push(("faces", list_directory(data_directory.join("faces"))));
        sets.extend(
            std::env::var_os("LIPREAD_NEGATIVES").map(|path| ("LIPREAD_NEGATIVES", list_directory(path.into()))),
        );
        for (name, videos) in &sets {
            for properties in ["text-mode=cue", "text-mode=word", "min-confidence=0"] {
                let word_count: usize = videos.iter().map(|video| recognize(video, properties).len()).sum();
                println!("negatives {name}, {properties}: {word_count} words in {} videos", videos.len());
            }
        }
    }
    for (name, format) in
        formats::list_formats().into_iter().filter(|(name, _)| is_benchmark_selected(&format!("format {name}")))
    {
        println!("format {name}: WER {:.1}%", compute_video_wer(val, &format.recognize_words(&val.video, &model)));
    }
}
