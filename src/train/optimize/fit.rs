//! The epoch loop: training, validation, model selection and checkpointing.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use indicatif::HumanDuration;

use super::assessment::{Assessment, AssessmentData, assess_model, validate_model};
use super::calibration::{add_evidence_margin, calibrate_thresholds};
use super::checkpoint::{Checkpoint, Progress};
use super::forced_alignment::{is_realignment_due, realign_examples};
use super::initialization::{create_initial_weights, create_metadata};
use super::linear_probe::fit_new_output_rows;
use super::metrics::{EpochMetrics, save_metrics};
use super::trainer::Trainer;
use crate::decode::{FIRST_TEXT_TOKEN, UNKNOWN};
use crate::model::{Description, Model, ParentModel, TrainingSummary};
use crate::nets::{Parameters, TensorMap};
use crate::reader::Engine;
use crate::runtime::Compute;
use crate::train::augment::Sampler;
use crate::train::data::{
    CachedClip, Example, Negatives, SkippedClips, attach_soundtracks, create_examples, hold_out_clips,
};
use crate::train::recipe::Recipe;
use crate::{files, progress_bar};

/// With fewer held-out clips, the validation error is too noisy for model selection, and the last epoch is saved.
const MIN_MODEL_SELECTION_CLIPS: usize = 50;
/// An adaptation's steps are divided into this many epochs.
const ADAPTATION_EPOCHS: usize = 10;
/// Without an `[adaptation]` table, the new tokens' output rows are trained for this many steps.
const DEFAULT_PROBE_STEPS: usize = 200;

/// The source of the validation set.
pub enum Validation {
    /// The clips of `--val`.
    Explicit(Vec<CachedClip>),
    /// This fraction of the training clips.
    HeldOut(f32),
}

/// The inputs of [`fit_model`].
pub struct TrainingJob<'a> {
    pub recipe: Recipe,
    /// Overrides the recipe's epoch count.
    pub epochs: Option<usize>,
    pub train: Vec<CachedClip>,
    pub validation: Validation,
    pub negatives: Negatives,
    /// The clips that were excluded while loading and cropping the training data.
    pub skipped: SkippedClips,
    /// The model that provides the initial weights. It must have the recipe's architecture.
    pub initial_model: Option<Model>,
    /// Identifies the file of `initial_model`.
    pub parent: Option<ParentModel>,
    /// The audio model that wrote some or all of the training labels.
    pub labelled_by: Option<String>,
    /// Whether the recipe's grammar is never extended, so that other words are labelled `UNKNOWN`.
    pub keeps_grammar: bool,
    pub output_path: &'a Path,
    pub compute: Compute,
}

/// Trains a model, saving the best epoch so far to `output_path`. Resumes an interrupted run of the same `job`.
/// Returns the saved model's metadata and scores.
pub fn fit_model(job: TrainingJob) -> Result<(Description, Assessment)> {
    let TrainingJob {
        mut recipe,
        epochs,
        mut train,
        validation,
        negatives,
        mut skipped,
        initial_model,
        parent,
        labelled_by,
        keeps_grammar,
        output_path,
        compute,
    } = job;
    let (selects_best_epoch, validation) = match validation {
        Validation::Explicit(clips) => (true, clips),
        Validation::HeldOut(fraction) => {
            let clips = hold_out_clips(&mut train, fraction);
            tracing::info!("holding out {} of {} clips for validation", clips.len(), clips.len() + train.len());
            (clips.len() >= MIN_MODEL_SELECTION_CLIPS, clips)
        }
    };
    let mut metadata = create_metadata(&recipe, initial_model.as_ref(), keeps_grammar, &train)?;
    let (mut examples, usable_clips) = create_examples(&train, &metadata, &mut skipped);
    report_exclusions(&examples, &skipped, output_path)?;

    let mut negative_examples = negatives.create_examples()?;
    let sampler = Sampler::new(&recipe, &examples, &negative_examples)?;
    let (epoch_frame_count, speaker_count) = (sampler.count_epoch_frames(), sampler.speaker_count());
    let minutes = epoch_frame_count as f64 / f64::from(60 * recipe.frame_rate);
    // Negatives lengthen an epoch, so that it still covers every example once.
    let epoch_frame_count = (epoch_frame_count as f64 / (1.0 - sampler.get_negative_fraction())) as usize;
    let adaptation =
        recipe.adaptation.clone().filter(|adaptation| initial_model.is_some() && minutes <= adaptation.minutes);
    let config = &mut recipe.training;
    let mut steps_per_epoch = epoch_frame_count.div_ceil(config.accumulate * config.batch * config.row_frames);
    if let Some(adaptation) = &adaptation {
        (config.epochs, steps_per_epoch) = (ADAPTATION_EPOCHS, adaptation.steps.div_ceil(ADAPTATION_EPOCHS));
        (config.learning_rate, config.batch, config.weight_decay) = (adaptation.learning_rate, adaptation.batch, 0.0);
        // The audio loss has an untrained layer, whose first gradients would disturb a short run.
        (config.keep, config.audio_loss) = (adaptation.keep, 0.0);
        (recipe.augment.strength, recipe.augment.easing) = (adaptation.strength, 0.0);
        recipe.augment.reversed = adaptation.reversed.unwrap_or(recipe.augment.reversed);
        recipe.augment.babble = adaptation.babble.unwrap_or(recipe.augment.babble);
    }
    if negatives.held_out.is_empty() && !metadata.decoding.grammar.is_empty() {
        add_evidence_margin(&mut metadata.decoding, adaptation.as_ref());
    }
    let epochs = epochs.unwrap_or(config.epochs);
    config.epochs = epochs;
    recipe.validate()?;
    if recipe.training.audio_loss > 0.0 {
        [&mut examples, &mut negative_examples].into_iter().for_each(|examples| attach_soundtracks(examples));
    }
    metadata.training = TrainingSummary {
        clips: usable_clips.len(),
        speakers: speaker_count,
        epochs,
        parent,
        labelled_by,
        ..metadata.training
    };

    let frames_per_step = recipe.training.accumulate * recipe.training.batch * recipe.training.row_frames;
    let checkpoint_path = Checkpoint::get_path(output_path);
    let run_fingerprint =
        compute_run_fingerprint(&recipe, &metadata, initial_model.as_ref(), &train, &validation, &negatives)?;
    let prepare_weights = |initial_model| {
        let (weights, sampler) =
            (create_initial_weights(initial_model, &metadata)?, Sampler::new(&recipe, &examples, &negative_examples)?);
        let step_count = recipe.adaptation.as_ref().map_or(DEFAULT_PROBE_STEPS, |adaptation| adaptation.steps);
        fit_new_output_rows(
            weights,
            initial_model,
            &metadata,
            &sampler,
            step_count.min(epochs * steps_per_epoch),
            compute,
        )
    };
    let initial_weights = initial_model.as_ref().map(prepare_weights).transpose()?;
    let (mut progress, weights, moments) = if checkpoint_path.exists() {
        let Checkpoint { progress, weights, moments } =
            Checkpoint::resume(&checkpoint_path, &run_fingerprint, &mut examples)?;
        tracing::info!("resuming after epoch {}", progress.completed_epoch_count);
        (progress, Some(weights), moments)
    } else {
        let mut progress = Progress { run_fingerprint, ..Default::default() };
        if let Some(initial_model) = initial_model.as_ref().filter(|_| !validation.is_empty()) {
            let validation_error = validate_model(initial_model, &validation, compute)?.get_validation_error_rate();
            progress.history.push(EpochMetrics { epoch: 0, loss: None, validation_error, seconds: 0.0 });
        }
        let detach_all =
            |weights: &TensorMap| weights.iter().map(|(name, tensor)| (name.clone(), tensor.detach())).collect();
        (progress, initial_weights.as_ref().map(detach_all), TensorMap::new())
    };
    let mut parameters = Parameters::for_training(weights, compute);
    // Otherwise a few adaptation clips would overwrite the speaker-independent BatchNorm statistics.
    parameters.has_frozen_statistics = adaptation.is_some();
    let mut trainer = Trainer::new(&recipe, &metadata, parameters, moments)?;
    let retained_weights = initial_weights.filter(|_| recipe.training.keep > 0.0).unwrap_or_default();

    let bar = progress_bar("Training", (epochs - progress.completed_epoch_count) * steps_per_epoch);
    for epoch in progress.completed_epoch_count..epochs {
        let epoch_start = Instant::now();
        if examples.iter().any(|example| example.needs_alignment)
            && is_realignment_due(epoch, epochs, initial_model.is_some())
        {
            realign_examples(
                &Engine::new(&Model::from_trained_tensors(metadata.clone(), &trainer.weights), compute)?,
                &mut examples,
            )?;
        }
        let annealed_recipe = recipe.with_annealed_augmentation(epoch);
        let sampler = Sampler::new(&annealed_recipe, &examples, &negative_examples)?;
        let steps_start = Instant::now();
        let loss = trainer.run_steps(
            &sampler,
            epoch * steps_per_epoch..(epoch + 1) * steps_per_epoch,
            epochs * steps_per_epoch,
            &bar,
        )?;
        let frame_rate = (steps_per_epoch * frames_per_step) as f64 / steps_start.elapsed().as_secs_f64();
        metadata.training.epoch = epoch + 1;
        let mut model = create_interpolated_model(&metadata, &trainer.weights, &retained_weights, recipe.training.keep);
        model.metadata.training = validate_model(&model, &validation, compute)?;
        let validation_error = model.metadata.training.get_validation_error_rate();
        if !selects_best_epoch
            || progress.best_validation_error.is_none()
            || validation_error <= progress.best_validation_error
            || !output_path.exists()
        {
            progress.best_validation_error = validation_error;
            model.save(output_path)?;
        }
        progress.completed_epoch_count = epoch + 1;
        let seconds = epoch_start.elapsed().as_secs_f64();
        progress.history.push(EpochMetrics { epoch: epoch + 1, loss: Some(loss), validation_error, seconds });
        Checkpoint::write(&checkpoint_path, &progress, &trainer.weights, &trainer.optimizer.moments, &examples)?;
        save_metrics(output_path, &progress.history)?;

        let validation_suffix = model.metadata.training.format_validation_suffix();
        let remaining_time = HumanDuration(epoch_start.elapsed() * (epochs - epoch - 1) as u32);
        bar.set_message(format!("loss {loss:.3},"));
        // The benchmarks and the device check parse this line.
        bar.suspend(|| {
            tracing::info!(
                "epoch {}/{epochs}: loss {loss:.3}{validation_suffix}, {frame_rate:.0} frames a second, \
                 {remaining_time} left",
                epoch + 1
            )
        });
    }
    bar.finish_and_clear();

    let mut model = Model::parse(files::open_regular_file(output_path, u64::MAX)?)?;
    if !negatives.held_out.is_empty() {
        model.metadata.decoding = calibrate_thresholds(&Arc::new(Engine::new(&model, compute)?), &negatives.held_out)?;
        model.metadata.training = validate_model(&model, &validation, compute)?;
        model.save(output_path)?;
    }
    let data = AssessmentData { train: &usable_clips, validation: &validation, negatives: &negatives.held_out };
    let assessment = assess_model(&model, initial_model.as_ref(), data, compute)?;
    std::fs::remove_file(checkpoint_path)?;
    Ok((model.metadata, assessment))
}

/// Reports skipped clips and out-of-vocabulary words. Fails if no in-vocabulary word remains.
fn report_exclusions(examples: &[Example], skipped: &SkippedClips, output_path: &Path) -> Result<()> {
    let iter_labels = || examples.iter().flat_map(|example| &example.labels);
    ensure!(
        iter_labels().any(|label| label.tokens[0] >= FIRST_TEXT_TOKEN),
        "no training clip has both a visible mouth and an in-vocabulary word{}",
        skipped.format_causes()
    );
    skipped.log_warnings();
    let csv_path = output_path.with_added_extension("skipped.csv");
    if !skipped.is_empty() || csv_path.exists() {
        files::write_atomically(&csv_path, &skipped.to_csv()?)?;
    }
    if let unknown_count @ 1.. = iter_labels().filter(|label| label.tokens[0] == UNKNOWN).count() {
        tracing::info!(
            "{unknown_count} of {} words are not in the vocabulary, and are labelled as unknown speech",
            iter_labels().count()
        );
    }
    Ok(())
}

/// Creates the model to save: `weights` interpolated towards `initial_weights` by `fraction`, which limits
/// forgetting of the initial model's speakers.
fn create_interpolated_model(
    metadata: &Description,
    weights: &TensorMap,
    initial_weights: &TensorMap,
    fraction: f64,
) -> Model {
    let interpolate = |(name, weight): (&String, &tch::Tensor)| {
        let weight = weight.detach();
        let interpolated = initial_weights
            .get(name)
            .map(|initial| weight.lerp(&initial.to_device(weight.device()).type_as(&weight), fraction));
        (name.clone(), interpolated.unwrap_or(weight))
    };
    Model::from_trained_tensors(metadata.clone(), &weights.iter().map(interpolate).collect())
}

/// Hashes the configuration and the data. Changing what is hashed makes existing checkpoints unresumable.
fn compute_run_fingerprint(
    recipe: &Recipe,
    metadata: &Description,
    initial_model: Option<&Model>,
    train: &[CachedClip],
    validation: &[CachedClip],
    negatives: &Negatives,
) -> Result<String> {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    serde_json::to_writer(&mut hasher, &(recipe, metadata, initial_model.map(|model| &model.metadata), train.len()))?;
    for CachedClip { clip, crops } in train.iter().chain(validation).chain(&negatives.train) {
        let location = (crops.entry_paths[0].file_name(), &crops.frames);
        serde_json::to_writer(&mut hasher, &(location, &clip.speaker, &clip.words, &clip.spans))?;
    }
    Ok(format!("{:032x}", hasher.digest128()))
}
