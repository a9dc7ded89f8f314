//! Training steps: batch sampling, loss computation and parameter updates.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use rand::RngExt;
use rand_pcg::Pcg64;
use rayon::prelude::*;
use tch::{Kind, Tensor};

use super::audio_loss::compute_audio_loss;
use super::loss::{compute_constrained_ctc_loss, compute_decoder_loss};
use super::optimizer::Optimizer;
use super::word_loss::compute_word_loss;
use crate::model::Description;
use crate::nets::{ForwardContext, Frames, Layer, Network, Parameters, TensorMap, is_in_layer};
use crate::runtime::{Compute, default_to_one_thread};
use crate::train::augment::Sampler;
use crate::train::data::{AUDIO_FEATURE_COUNT, Label};
use crate::train::recipe::Recipe;

/// The number of batches that are prefetched while a GPU computes.
const PREFETCH_BATCH_COUNT: usize = 4;

struct Batch {
    inputs: Vec<Frames>,
    labels: Vec<Vec<Label>>,
    speakers: Vec<Option<usize>>,
    /// `[batch, frames * AUDIO_FEATURE_COUNT]`
    audio_features: Tensor,
    rng: Pcg64,
}

pub struct Trainer<'a> {
    recipe: &'a Recipe,
    network: Network,
    /// Predicts the audio features, if the recipe has an audio loss.
    audio_output: Option<Layer>,
    output_count: usize,
    pub weights: TensorMap,
    pub optimizer: Optimizer,
    compute: Compute,
}

impl<'a> Trainer<'a> {
    pub fn new(
        recipe: &'a Recipe,
        metadata: &Description,
        mut parameters: Parameters,
        moments: TensorMap,
    ) -> Result<Self> {
        let config = &recipe.training;
        tch::manual_seed(config.seed as i64);
        parameters.frozen_layers.clone_from(&config.freeze);
        let network = metadata.build_network(&mut parameters)?;
        let audio_shape = [AUDIO_FEATURE_COUNT as i64, parameters.tensors["output.weight"].size()[1]];
        let audio_output =
            if config.audio_loss > 0.0 { parameters.load_training_layer("audio.output", &audio_shape)? } else { None };
        let (compute, weights) = (parameters.compute, parameters.tensors);
        for layer in &config.freeze {
            ensure!(
                weights.keys().any(|name| is_in_layer(name, layer)),
                "training.freeze: the network has no layer \"{layer}\""
            );
        }
        ensure!(
            weights.values().any(Tensor::requires_grad),
            "training.freeze = {:?} freezes every layer",
            config.freeze
        );
        let optimizer = Optimizer { kind: config.optimizer, moments, gradient_masks: TensorMap::new() };
        Ok(Self { recipe, network, audio_output, output_count: metadata.output_count(), weights, optimizer, compute })
    }

    /// Runs the range `steps` of a run of `total_step_count` steps, and returns the mean loss.
    pub fn run_steps(
        &mut self,
        sampler: &Sampler,
        steps: Range<usize>,
        total_step_count: usize,
        bar: &ProgressBar,
    ) -> Result<f64> {
        let (recipe, compute, config) = (self.recipe, self.compute, &self.recipe.training);
        // Seeds derive from the step index, so a resumed run equals an uninterrupted one.
        tch::manual_seed(Pcg64::new(config.seed.into(), steps.start as u128).random::<u32>().into());
        let batch_indices = steps.start * config.accumulate..steps.end * config.accumulate;
        let sampled_batches = batch_indices.map(move |batch_index| draw_batch(sampler, recipe, compute, batch_index));
        std::thread::scope(|scope| {
            let mut batches: Box<dyn Iterator<Item = _>> = if compute.device.is_cuda() {
                let (sender, receiver) = std::sync::mpsc::sync_channel(PREFETCH_BATCH_COUNT);
                scope.spawn(move || sampled_batches.map(|batch| sender.send(batch)).all(|sent| sent.is_ok()));
                Box::new(receiver.into_iter())
            } else {
                Box::new(sampled_batches)
            };
            // The loss is accumulated on the device, to avoid a synchronisation at every step.
            let mut total_loss = Tensor::from(0f32).to_device(compute.device);
            for step in steps.clone() {
                for batch in batches.by_ref().take(config.accumulate) {
                    let batch_loss = self.compute_loss(batch?, sampler)? / config.accumulate as f64;
                    ensure!(
                        batch_loss.requires_grad(),
                        "training.freeze = {:?} freezes every layer that contributes to the loss",
                        config.freeze
                    );
                    batch_loss.f_backward()?;
                    total_loss += batch_loss.detach();
                }
                let learning_rate = config.learning_rate * config.schedule.compute_factor(step, total_step_count);
                self.optimizer.step(&mut self.weights, step, learning_rate, config.weight_decay, compute.kind);
                bar.inc(1);
            }
            let loss = total_loss.double_value(&[]) / steps.len() as f64;
            ensure!(
                loss.is_finite(),
                "training diverged (the loss is {loss}): lower learning_rate from {}",
                config.learning_rate
            );
            Ok(loss)
        })
    }

    fn compute_loss(
        &self,
        Batch { mut inputs, labels, speakers, audio_features, mut rng }: Batch,
        sampler: &Sampler,
    ) -> Result<Tensor> {
        let config = &self.recipe.training;
        let channel_noise = sampler.recipe.augment.channel_noise * sampler.recipe.augment.strength;
        let mut context = ForwardContext::for_full_sequence(config.dropout).with_channel_noise(channel_noise.into());
        let back_end = &self.network.back_end;
        let add_audio_loss = |loss: Tensor, encoded: &Tensor| {
            let Some(predictions) = self.audio_output.as_ref().map(|layer| layer.apply_linear(encoded)) else {
                return loss;
            };
            let targets = audio_features.to_device(predictions.device()).view_as(&predictions);
            let is_synchronised: Vec<_> = speakers.iter().map(Option::is_some).collect();
            loss + compute_audio_loss(&predictions, &targets, &is_synchronised) * config.audio_loss
        };
        if let Some(classifier) = back_end.get_window_classifier() {
            compute_word_loss(
                &self.network,
                classifier,
                inputs.remove(0).context("the sample has no frames")?,
                &labels,
                self.recipe,
                &mut rng,
            )
        } else if let Some(decoder) = back_end.get_attention_decoder() {
            let features = self.network.forward_front_end(0, inputs.remove(0), &mut context);
            let encoded = back_end.encode(features, &mut context).context("the sample has no frames")?;
            let decoder_loss = compute_decoder_loss(
                decoder,
                &encoded,
                &labels,
                self.output_count - 1,
                &context,
                config.label_smoothing,
            );
            let ctc_loss = compute_constrained_ctc_loss(
                &back_end.compute_output(&encoded).log_probs,
                &labels,
                config.label_smoothing,
            );
            Ok(add_audio_loss(ctc_loss.lerp(&decoder_loss, config.decoder_share), &encoded))
        } else {
            let features: Vec<_> =
                (0..).zip(inputs).map(|(index, x)| self.network.forward_front_end(index, x, &mut context)).collect();
            let log_priors = config.speaker_habits.then(|| {
                let log_priors: Vec<_> = speakers
                    .iter()
                    .map(|speaker| {
                        speaker.map_or(vec![0.0; self.output_count], |speaker| {
                            sampler.token_prior.compute_log_ratios(speaker, self.output_count)
                        })
                    })
                    .collect();
                Tensor::from_slice2(&log_priors).unsqueeze(1).to_device(self.compute.device)
            });
            let compute_ctc_loss = |log_probs: &Tensor| {
                let adjusted =
                    log_priors.as_ref().map(|log_priors| (log_probs + log_priors).log_softmax(2, Kind::Float));
                compute_constrained_ctc_loss(adjusted.as_ref().unwrap_or(log_probs), &labels, config.label_smoothing)
            };
            let has_branch_loss = features.len() > 1 && config.branch_loss > 0.0;
            let branches = if has_branch_loss { self.network.compute_branch_log_probs(&features) } else { Vec::new() };
            let encoded = self.network.encode_features(features, &mut context).context("the sample has no frames")?;
            let fused_loss = add_audio_loss(compute_ctc_loss(&back_end.compute_output(&encoded).log_probs), &encoded);
            Ok(branches.iter().fold(fused_loss, |loss, branch| loss + compute_ctc_loss(branch) * config.branch_loss))
        }
    }
}

fn draw_batch(sampler: &Sampler, recipe: &Recipe, compute: Compute, batch_index: usize) -> Result<Batch> {
    let mut rng = Pcg64::new(recipe.training.seed.into(), batch_index as u128);
    let generators: Vec<_> = (0..recipe.training.batch).map(|_| Pcg64::new(rng.random(), 0)).collect();
    let draw_sample = |mut rng| {
        default_to_one_thread();
        let mut sample = sampler.draw_sample(&mut rng)?;
        Ok((
            sample
                .inputs
                .iter_mut()
                .map(|input| {
                    input.take_features(compute.with_cpu_device()).map(|frames| compute.upload_batch(&[frames]))
                })
                .collect::<Vec<_>>(),
            (sample.labels, (sample.speaker, sample.audio_features)),
        ))
    };
    let (inputs, (labels, (speakers, audio_features))): (Vec<_>, (_, (_, Vec<_>))) =
        generators.into_par_iter().map(draw_sample).collect::<Result<_>>()?;
    let stack_inputs = |index: usize| {
        inputs
            .iter()
            .map(|sample| sample[index].as_ref())
            .collect::<Option<Vec<_>>>()
            .map(|tensors| Tensor::cat(&tensors, 0))
    };
    Ok(Batch {
        inputs: (0..recipe.crops.len()).map(stack_inputs).collect(),
        labels,
        speakers,
        audio_features: Tensor::from_slice2(&audio_features),
        rng,
    })
}
