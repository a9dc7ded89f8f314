//! Scores a trained model and its initial model on the data of the run.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use crate::model::{Model, TrainingSummary};
use crate::reader::{Engine, ReaderSettings};
use crate::runtime::Compute;
use crate::tokenizer::text::split_unspaced;
use crate::train::data::CachedClip;
use crate::train::evaluate::{
    ErrorCounts, RateEstimate, compute_accuracy, estimate_false_word_rate, find_false_words, score_clips, score_windows,
};

const MAX_SCORED_TRAINING_CLIPS: usize = 20;
/// Longer training clips are not scored, which bounds the time.
const MAX_SCORED_CLIP_FRAMES: usize = 1500;
/// A model with a higher error rate on its training clips has not fitted them.
const MAX_FITTED_ERROR_RATE: f64 = 0.25;

/// A rate of the initial model, if there is one, and of the saved model.
pub struct Change {
    pub before: Option<RateEstimate>,
    pub after: RateEstimate,
}

/// The results of a run.
#[derive(Default)]
pub struct Assessment {
    /// Each split's name, clip count and error rate.
    pub error_rates: Vec<(&'static str, usize, Change)>,
    /// The duration of the held-out negatives in minutes, and the false words a minute.
    pub false_words: Option<(f64, Change)>,
    /// Why the model has not fitted its training clips, with advice.
    pub warning: Option<String>,
}

/// The clips that [`assess_model`] scores.
pub struct AssessmentData<'a> {
    pub train: &'a [CachedClip],
    pub validation: &'a [CachedClip],
    pub negatives: &'a [CachedClip],
}

pub fn assess_model(
    model: &Model,
    initial_model: Option<&Model>,
    data: AssessmentData,
    compute: Compute,
) -> Result<Assessment> {
    let load_engine = |model| anyhow::Ok(Arc::new(Engine::new(model, compute)?));
    let (engine, initial_engine) = (load_engine(model)?, initial_model.map(load_engine).transpose()?);
    let measure_change = |measure: &dyn Fn(&Arc<Engine>) -> Result<RateEstimate>| {
        anyhow::Ok(Change { before: initial_engine.as_ref().map(measure).transpose()?, after: measure(&engine)? })
    };
    let (new_words, train) = select_training_clips(&engine, initial_engine.as_deref(), data.train);
    let settings = ReaderSettings::default();
    let supports_streaming = engine.check_streaming_support(settings.search).is_ok();
    let is_scorable =
        |clips: &[CachedClip]| !clips.is_empty() && (supports_streaming || uses_window_accuracy(&engine, clips));
    let mut assessment = Assessment::default();
    for (split, clips) in
        [("validation", data.validation), ("training", &train)].into_iter().filter(|(_, clips)| is_scorable(clips))
    {
        let change = measure_change(&|engine| Ok(RateEstimate::from_few_counts(&count_errors(engine, clips)?)))?;
        assessment.error_rates.push((split, clips.len(), change));
    }
    if !supports_streaming {
        return Ok(assessment);
    }
    if !data.negatives.is_empty() {
        let minutes = data.negatives.iter().map(|cached| cached.crops.frames.len()).sum::<usize>() as f64
            / f64::from(60 * model.metadata.frame_rate);
        let measure_rate =
            |engine: &_| Ok(estimate_false_word_rate(&find_false_words(engine, &settings, data.negatives)?));
        assessment.false_words = Some((minutes, measure_change(&measure_rate)?));
    }
    if let Some(symptom) = describe_underfitting(&engine, &settings, &train, &new_words)? {
        let unfiltered = ReaderSettings { min_confidence: 0.0, ..settings };
        let advice = match describe_underfitting(&engine, &unfiltered, &train, &new_words)? {
            None => {
                "It recognises them with min-confidence=0, so utterance verification rejects them: train longer with \
                 --epochs, and check that --negatives does not contain these sentences"
            }
            Some(_) if initial_model.is_some() => {
                "Check that the transcripts match the mouth, add clips of each phrase, or train longer with --epochs. \
                 To move further from --init, lower --keep, and add clips of the old \
                 sentences to --train"
            }
            Some(_) => "Check that the transcripts match the mouth, add clips, or train longer with --epochs",
        };
        assessment.warning = Some(format!("the model has not fitted its training clips: {symptom}. {advice}"));
    }
    Ok(assessment)
}

/// Returns the words that only `engine` can encode, and the clips to score: those with such words first, and none
/// with a word outside the vocabulary.
fn select_training_clips<'a>(
    engine: &Engine,
    initial_engine: Option<&Engine>,
    clips: &'a [CachedClip],
) -> (BTreeSet<&'a str>, Vec<CachedClip>) {
    let [tokenizer, initial_tokenizer] =
        [engine, initial_engine.unwrap_or(engine)].map(|engine| engine.metadata.create_tokenizer());
    let is_new = |word: &&String| initial_tokenizer.encode(word).is_none();
    let is_scorable = |cached: &&CachedClip| {
        cached.crops.frames.len() <= MAX_SCORED_CLIP_FRAMES
            && !cached.clip.words.is_empty()
            && cached.clip.words.iter().all(|word| tokenizer.encode(word).is_some())
    };
    let mut selected: Vec<_> = clips.iter().filter(is_scorable).collect();
    selected.sort_by_cached_key(|cached| !cached.clip.words.iter().any(|word| is_new(&word)));
    selected.truncate(MAX_SCORED_TRAINING_CLIPS);
    let new_words = selected.iter().flat_map(|cached| &cached.clip.words).filter(is_new).map(String::as_str).collect();
    (new_words, selected.into_iter().cloned().collect())
}

/// Returns the evidence that `engine` has not fitted `clips`: a high error rate, or `new_words` that it never outputs.
fn describe_underfitting(
    engine: &Arc<Engine>,
    settings: &ReaderSettings,
    clips: &[CachedClip],
    new_words: &BTreeSet<&str>,
) -> Result<Option<String>> {
    let (hypotheses, errors): (Vec<_>, Vec<_>) = score_clips(engine, settings, clips)?.into_iter().unzip();
    let error_rate = errors.into_iter().sum::<ErrorCounts>().compute_wer();
    let output: BTreeSet<_> = hypotheses.iter().flatten().flat_map(|word| split_unspaced(word)).collect();
    let is_missing = |word: &&str| !split_unspaced(word).iter().all(|part| output.contains(part));
    let missing: Vec<_> = new_words.iter().copied().filter(is_missing).collect();
    Ok(match missing[..] {
        _ if error_rate > MAX_FITTED_ERROR_RATE => {
            Some(format!("its word error rate on them is {:.0}%", error_rate * 100.0))
        }
        [] => None,
        _ => Some(format!("it never outputs the new words \"{}\"", missing.join(" "))),
    })
}

/// Whether `clips` are scored by the accuracy of each word's window, instead of by the word error rate.
fn uses_window_accuracy(engine: &Engine, clips: &[CachedClip]) -> bool {
    let has_timings = clips.iter().all(|cached| cached.clip.spans.is_some() || cached.clip.words.is_empty());
    engine.network.back_end.get_window_classifier().is_some() && has_timings
}

/// Returns each clip's error count and word count.
fn count_errors(engine: &Arc<Engine>, clips: &[CachedClip]) -> Result<Vec<(f64, f64)>> {
    if uses_window_accuracy(engine, clips) {
        let count_clip = |windows: Vec<_>| {
            let window_count = windows.len() as f64;
            (((1.0 - compute_accuracy(&windows)) * window_count).round(), window_count)
        };
        return Ok(score_windows(engine, clips)?.into_iter().map(count_clip).collect());
    }
    let scores = score_clips(engine, &ReaderSettings::default(), clips)?;
    Ok(scores.into_iter().map(|(_, errors)| (errors.word_errors as f64, errors.word_count as f64)).collect())
}

/// Returns the training summary of `model`, with its validation score on `clips`.
pub fn validate_model(model: &Model, clips: &[CachedClip], compute: Compute) -> Result<TrainingSummary> {
    let mut summary =
        TrainingSummary { validation_wer: None, validation_accuracy: None, ..model.metadata.training.clone() };
    if clips.is_empty() {
        return Ok(summary);
    }
    let engine = Arc::new(Engine::new(model, compute)?);
    let error_rate = RateEstimate::from_counts(&count_errors(&engine, clips)?).value;
    match uses_window_accuracy(&engine, clips) {
        true => summary.validation_accuracy = Some(1.0 - error_rate),
        false => summary.validation_wer = Some(error_rate),
    }
    Ok(summary)
}
