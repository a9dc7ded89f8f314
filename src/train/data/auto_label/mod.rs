//! `--auto-label`: labels and word timings from a speech recogniser.

mod endpoints;
mod timeline;
mod transcriber;

use anyhow::Result;
use indicatif::ParallelProgressIterator;
use rayon::prelude::*;

use super::corpus::Clip;
use super::skipped::{SkippedClips, escape_formula};
use crate::progress_bar;
use timeline::{TimedWord, normalise_words, split_sentences, time_transcript};
pub use transcriber::AudioTranscriber;

/// The result of [`label_clips`].
#[derive(Default)]
pub struct LabelledClips {
    /// Speech without a label is a clip with audio timings and no words. It limits its neighbours' margins in the
    /// crop cache, and must then be removed: see [`Clip::is_unlabelled_speech`].
    pub clips: Vec<Clip>,
    /// The words recognised in videos without a transcript, and how many of them are labels.
    pub recognised_word_count: usize,
    pub labelled_word_count: usize,
    /// The transcript words that were timed by the audio.
    pub timed_word_count: usize,
}

/// Labels the videos without a transcript, and times the transcripts that have no word timings. The cues of one
/// video must be consecutive in `clips`.
pub fn label_clips(
    clips: &[Clip],
    transcriber: &AudioTranscriber,
    grammar: &[String],
    skipped: &mut SkippedClips,
) -> Result<LabelledClips> {
    let videos: Vec<_> = clips.chunk_by(Clip::is_same_programme).collect();
    let bar = progress_bar("Transcribing", videos.len());
    let transcribe =
        |cues: &&[Clip]| cues[0].spans.is_none().then(|| transcriber.transcribe_video(&cues[0].video)).transpose();
    let results: Result<Vec<_>> =
        videos.par_iter().with_max_len(1).progress_with(bar.clone()).map(transcribe).collect();
    bar.finish_and_clear();

    let (mut labelled, mut model_labelled) = (LabelledClips::default(), Vec::new());
    for (cues, result) in videos.into_iter().zip(results?) {
        let (video, has_transcript) = (cues[0].video.display(), cues.iter().any(|cue| !cue.words.is_empty()));
        match result.map(|words| words.map(|words| words.as_deref().map(normalise_words))) {
            None => labelled.clips.extend_from_slice(cues),
            Some(Err(error)) => skipped.add_error(error),
            Some(Ok(words)) if has_transcript => match time_transcript(cues, &words.unwrap_or_default()) {
                Some(timeline) => {
                    labelled.timed_word_count += timeline.iter().filter(|word| word.is_trusted).count();
                    labelled.clips.extend(split_sentences(&timeline).map(|words| create_clip(&cues[0], words)));
                }
                None => {
                    tracing::warn!(
                        "the audio of {video} does not match its transcript, so the mouth's movement times the words"
                    );
                    labelled.clips.extend_from_slice(cues);
                }
            },
            Some(Ok(None)) => skipped.add_clip(video, "the video has neither a transcript nor an audio stream"),
            Some(Ok(Some(words))) => {
                if !words.iter().any(|word| word.is_trusted) {
                    skipped.add_clip(video, "no word was recognised in the audio with enough confidence");
                }
                labelled.recognised_word_count += words.len();
                model_labelled.extend(split_sentences(&words).map(|words| create_clip(&cues[0], words)));
            }
        }
    }
    discard_ungrammatical_labels(&mut model_labelled, grammar, skipped);
    labelled.labelled_word_count = model_labelled.iter().map(|clip| clip.words.len()).sum();
    labelled.clips.extend(model_labelled);
    Ok(labelled)
}

fn create_clip(source: &Clip, words: &[TimedWord]) -> Clip {
    let (labels, spans) =
        words.iter().filter(|word| word.is_trusted).map(|word| (word.text.clone(), word.seconds.clone())).unzip();
    Clip {
        video: source.video.clone(),
        speaker: source.speaker.clone(),
        words: labels,
        spans: Some(spans),
        cue: Some(words[0].seconds.start..words[words.len() - 1].seconds.end),
        has_audio_timings: true,
    }
}

/// If most words of `clips` follow `grammar`, the others are taken for recognition errors and lose their labels.
/// They would otherwise extend the grammar.
fn discard_ungrammatical_labels(clips: &mut [Clip], grammar: &[String], skipped: &mut SkippedClips) {
    let is_grammatical = |clip: &Clip| crate::decode::matches_grammar(grammar, &clip.words);
    let [all, grammatical] = [false, true].map(|requires_grammar| {
        clips
            .iter()
            .filter(|clip| !requires_grammar || is_grammatical(clip))
            .map(|clip| clip.words.len())
            .sum::<usize>()
    });
    for clip in clips.iter_mut().filter(|clip| 2 * grammatical > all && !clip.words.is_empty() && !is_grammatical(clip))
    {
        skipped.add_clip(clip.format_location(), "the recognised words are not in the grammar, unlike most others");
        (clip.words, clip.spans) = (Vec::new(), Some(Vec::new()));
    }
}

impl LabelledClips {
    /// Serialises each word that has audio timings.
    pub fn to_csv(&self) -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(["video", "start", "end", "word"])?;
        for clip in self.clips.iter().filter(|clip| clip.has_audio_timings) {
            for (word, span) in clip.words.iter().zip(clip.spans.iter().flatten()) {
                let [start, end] = [span.start, span.end].map(|seconds| format!("{seconds:.2}"));
                writer.write_record([&escape_formula(&clip.video.to_string_lossy()), &start, &end, word])?;
            }
        }
        Ok(writer.into_inner()?)
    }
}
