//! `fit`: loads the data, trains a model, and reports the result.

use std::path::PathBuf;

use anyhow::Result;
use lipread::compute::Compute;
use lipread::files;
use lipread::model::Model;
use lipread::train::data::{Clip, CropCache, Negatives, SkippedClips, Split, Transcripts, load_corpus};
use lipread::train::optimize::{TrainingJob, Validation, fit_model};
use lipread::train::recipe::Recipe;

use crate::arguments::FitArguments;
use crate::{load_all_clips, report};

/// Returns the text for standard output.
pub fn run_fit(arguments: &FitArguments, compute: Compute) -> Result<String> {
    let mut recipe = Recipe::open(&arguments.recipe)?;
    recipe.training.epochs = arguments.epochs.unwrap_or(recipe.training.epochs);
    recipe.training.seed = arguments.seed.unwrap_or(recipe.training.seed);
    if let Some(keep) = arguments.keep.map(f64::from) {
        recipe.training.keep = keep;
        recipe.adaptation.iter_mut().for_each(|adaptation| adaptation.keep = keep);
    }
    recipe.name = arguments.name.clone().unwrap_or(recipe.name);
    recipe.credit = arguments.credit.clone().unwrap_or(recipe.credit);
    let initial_model = arguments.init.as_deref().map(Model::open).transpose()?;
    let parent = initial_model
        .as_ref()
        .zip(arguments.init.as_deref())
        .map(|(model, name)| model.describe_as_parent(name))
        .transpose()?;
    initial_model.iter().for_each(|model| recipe.inherit_from_model(&model.metadata));
    recipe.validate()?;
    files::check_writable(&arguments.out)?;

    let cache = CropCache::for_training(arguments.resources.cache.clone(), &recipe, compute)?;
    let mut skipped = SkippedClips::default();
    let transcripts = if arguments.auto_label { Transcripts::Optional } else { Transcripts::Required };
    let mut train = load_corpora(&arguments.train, transcripts, &mut skipped)?;
    let negatives = load_corpora(&arguments.negatives, Transcripts::Ignored, &mut skipped)?;
    let validation = match &arguments.val {
        Some(path) => {
            Validation::Explicit(cache.prepare_all_clips(&load_all_clips(path, Split::Val, Transcripts::Required)?)?)
        }
        None => Validation::HeldOut(arguments.hold_out),
    };
    let negatives = match negatives.is_empty() {
        true => Negatives::default(),
        false => Negatives::from_videos(&cache.prepare_clips(&negatives, &mut skipped)?)?,
    };
    let (mut labelled_by, mut label_report) = (None, String::new());
    if arguments.auto_label {
        (labelled_by, label_report) = label_from_audio(&mut train, arguments, &recipe, &cache, &mut skipped, compute)?;
    }
    let mut train = cache.prepare_clips(&train, &mut skipped)?;
    train.retain(|cached| !cached.clip.is_unlabelled_speech());
    let (metadata, assessment) = fit_model(TrainingJob {
        recipe,
        epochs: arguments.epochs,
        train,
        validation,
        negatives,
        skipped,
        initial_model,
        parent,
        labelled_by,
        keeps_grammar: arguments.same_grammar,
        output_path: &arguments.out,
        compute,
    })?;
    assessment.warning.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(format!(
        "Wrote {}: {}{label_report}{}",
        arguments.out.display(),
        report::format_training_summary(&metadata.training),
        report::assessment::format_assessment(&assessment, &metadata.decoding)
    ))
}

fn load_corpora(paths: &[PathBuf], transcripts: Transcripts, skipped: &mut SkippedClips) -> Result<Vec<Clip>> {
    let corpora = paths.iter().map(|path| load_corpus(path, Split::Train, transcripts, skipped));
    Ok(corpora.collect::<Result<Vec<_>>>()?.concat())
}

/// Replaces `clips` with their labelled sentences. Returns the audio model's name if it wrote any label, and the lines
/// for standard output.
#[cfg(feature = "video")]
fn label_from_audio(
    clips: &mut Vec<Clip>,
    arguments: &FitArguments,
    recipe: &Recipe,
    cache: &CropCache,
    skipped: &mut SkippedClips,
    compute: Compute,
) -> Result<(Option<String>, String)> {
    use lipread::train::data::auto_label::{AudioTranscriber, LabelledClips, label_clips};

    let (audio_model, grammar) = (&arguments.audio_model, &recipe.decoding.grammar);
    let transcriber = AudioTranscriber::new(audio_model, grammar, cache.get_directory(), compute)?;
    let labelled = label_clips(clips, &transcriber, grammar, skipped)?;
    let csv_path = arguments.out.with_added_extension("labels.csv");
    files::write_atomically(&csv_path, &labelled.to_csv()?)?;
    let LabelledClips { recognised_word_count, labelled_word_count, timed_word_count, .. } = labelled;
    let report = format!(
        "\nThe audio gave {labelled_word_count} model-labelled words, of {recognised_word_count} recognised, and timed \
         {timed_word_count} words of transcripts: see {}",
        csv_path.display()
    );
    *clips = labelled.clips;
    // A directory's path means nothing to those who receive the model.
    let directory = std::path::Path::new(audio_model).canonicalize().ok();
    let name = directory.and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    Ok(((labelled_word_count > 0).then(|| name.unwrap_or(audio_model.clone())), report))
}

#[cfg(not(feature = "video"))]
fn label_from_audio(
    _: &mut Vec<Clip>,
    _: &FitArguments,
    _: &Recipe,
    _: &CropCache,
    _: &mut SkippedClips,
    _: Compute,
) -> Result<(Option<String>, String)> {
    anyhow::bail!("--auto-label requires a build with the feature \"video\"")
}
