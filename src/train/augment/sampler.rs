//! Draws training samples: segments of one speaker's clips, concatenated like a stream with cuts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use glam::Vec2;
use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64;

use super::appearance::transfer_appearance;
use super::image::ImageAugmentation;
use super::negative::plan_negative_sample;
use super::random::{sample_segment_offset, sample_signed_uniform, sample_signed_uniform_vec2};
use super::sample_plan::SamplePlan;
use super::temporal::drop_frames;
use super::tone::Tint;
use crate::nets::{FeatureExtractor, StreamingMode};
use crate::train::data::{ClipCrops, Example, Label, SpeakerTokenPrior};
use crate::train::recipe::Recipe;
use crate::types::CropSpec;

pub struct TrainingSample {
    /// One extractor per front end, holding all frames of the sample.
    pub inputs: Vec<FeatureExtractor>,
    pub labels: Vec<Label>,
    /// `None` for a sample of negatives.
    pub speaker: Option<usize>,
    /// `[frames, AUDIO_FEATURE_COUNT]`
    pub audio_features: Vec<f32>,
}

pub struct Sampler<'a> {
    pub recipe: &'a Recipe,
    examples_by_speaker: Vec<Vec<&'a Example>>,
    speaker_distribution: WeightedIndex<f64>,
    negatives: &'a [Example],
    pub token_prior: SpeakerTokenPrior,
}

impl<'a> Sampler<'a> {
    pub fn new(recipe: &'a Recipe, examples: &'a [Example], negatives: &'a [Example]) -> Result<Self> {
        let mut examples_by_speaker = BTreeMap::<_, Vec<_>>::new();
        examples.iter().for_each(|example| examples_by_speaker.entry(&example.speaker).or_default().push(example));
        let examples_by_speaker: Vec<_> = examples_by_speaker.into_values().collect();
        let weights =
            examples_by_speaker.iter().map(|clips| (clips.len() as f64).powf(recipe.training.speaker_balance));
        let labels = examples_by_speaker.iter().map(|clips| clips.iter().flat_map(|example| &example.labels));
        let token_prior =
            SpeakerTokenPrior::new(labels.map(|labels| labels.flat_map(|label| label.tokens.iter().copied())));
        Ok(Self {
            recipe,
            speaker_distribution: WeightedIndex::new(weights)?,
            token_prior,
            examples_by_speaker,
            negatives,
        })
    }

    pub fn speaker_count(&self) -> usize {
        self.examples_by_speaker.len()
    }

    /// The probability that a sample is drawn from the negatives.
    pub fn get_negative_fraction(&self) -> f64 {
        if self.negatives.is_empty() { 0.0 } else { self.recipe.augment.negatives }
    }

    /// Returns the number of frames that covers every example once.
    pub fn count_epoch_frames(&self) -> usize {
        let pause_frames = self.recipe.training.pause_frames as f32;
        let count_frames = |example: &Example| {
            (example.get_speech_range().end - example.get_speech_range().start + pause_frames).min(example.frame_count)
        };
        self.examples_by_speaker.iter().flatten().map(|example| count_frames(example) as usize).sum()
    }

    pub fn draw_sample(&self, rng: &mut Pcg64) -> Result<TrainingSample> {
        let frame_count = self.recipe.training.row_frames;
        let is_negative = self.get_negative_fraction() > 0.0 && rng.random_bool(self.get_negative_fraction());
        let speaker = (!is_negative).then(|| rng.sample(&self.speaker_distribution));
        let mut plan = match speaker {
            Some(speaker) => self.plan_speech(&self.examples_by_speaker[speaker], rng)?,
            None => plan_negative_sample(self.negatives, self.recipe, rng)?,
        };
        plan.frames.truncate(frame_count);
        plan.labels.retain(|label| label.frames.start < frame_count as f32 - 1.0);
        let audio_features = plan.collect_audio_features(self.recipe.frame_rate as f32);
        let donor = self.select_donor(is_negative, rng).map(|example| example.crops.open()).transpose()?;
        Ok(TrainingSample {
            inputs: self.render_plan(&plan, donor.as_ref(), rng),
            labels: plan.labels,
            speaker,
            audio_features,
        })
    }

    /// Selects an example of the other class, if the sample is to take its appearance.
    fn select_donor(&self, is_negative: bool, rng: &mut Pcg64) -> Option<&Example> {
        let probability = self.recipe.augment.appearance_transfer;
        if self.negatives.is_empty() || probability == 0.0 || !rng.random_bool(probability) {
            None
        } else if is_negative {
            self.examples_by_speaker.choose(rng)?.choose(rng).copied()
        } else {
            self.negatives.choose(rng)
        }
    }

    fn plan_speech(&self, examples: &[&Example], rng: &mut Pcg64) -> Result<SamplePlan> {
        let (mut plan, frame_count) = (SamplePlan::default(), self.recipe.training.row_frames);
        let network_config = self.recipe.architecture.as_config();
        if network_config.get_input_window().is_some_and(|window| window.frame_count == frame_count) {
            self.append_window(&mut plan, examples, rng)?;
        }
        // At inference, a segment may begin in mid-sentence.
        if network_config.get_streaming_mode() == StreamingMode::Segmented && rng.random() {
            self.append_segment(&mut plan, examples, rng)?;
            plan.trim_to_random_word(rng);
        }
        while plan.frames.len() < frame_count {
            self.append_segment(&mut plan, examples, rng)?;
        }
        Ok(plan)
    }

    /// Fills a sample of one window's length with the frames centred on a random word.
    fn append_window(&self, plan: &mut SamplePlan, examples: &[&Example], rng: &mut Pcg64) -> Result<()> {
        let example = &examples[rng.random_range(0..examples.len())];
        let word = example.labels.choose(rng).map_or(&[][..], std::slice::from_ref);
        let Range { start, end } = word.first().map_or(example.get_speech_range(), |word| word.frames.clone());
        let (centre, half_length) = (start.midpoint(end), self.recipe.training.row_frames as f32 / 2.0);
        plan.append_range(
            &Rc::new(example.crops.open()?),
            centre - half_length..centre + half_length,
            1.0,
            Vec2::ZERO,
            word,
        );
        Ok(())
    }

    fn append_segment(&self, plan: &mut SamplePlan, examples: &[&Example], rng: &mut Pcg64) -> Result<()> {
        let augment = &self.recipe.augment;
        let example = &examples[rng.random_range(0..examples.len())];
        let crops = Rc::new(example.crops.open()?);
        let speed = (sample_signed_uniform(rng) * 0.22 * augment.strength - 0.05 * augment.strength).exp();
        let offset = sample_segment_offset(augment.strength, rng);
        let mut sample_pause = || rng.random_range(2.0..self.recipe.training.pause_frames as f32);
        let (leading_pause, trailing_pause, speech) = (sample_pause(), sample_pause(), example.get_speech_range());
        let mut range = (speech.start - leading_pause).max(0.0)..(speech.end + trailing_pause).min(example.frame_count);
        let start = plan.frames.len();

        let variate: f64 = rng.random();
        if variate < augment.still || example.frame_count < 4.0 {
            let still_position = rng.random_range(0.0..example.frame_count);
            plan.frames.extend(vec![(crops, still_position, offset); rng.random_range(15..40)]);
        } else if example.labels.is_empty() {
            plan.append_range(&crops, range, speed, offset, &[]);
        } else if variate < augment.still + augment.reversed {
            plan.append_range(&crops, range.clone(), speed, offset, &[]);
            plan.frames[start..].reverse();
            let to_sample_frame = |frame: f32| start as f32 + (range.end - frame) / speed;
            plan.push_unknown_label(to_sample_frame(speech.end)..to_sample_frame(speech.start));
        } else if variate < augment.still + augment.reversed + augment.babble && speech.end > speech.start + 8.0 {
            // Alternating the playback direction produces smooth motion that is not a word.
            let (mut position, mut step) = (rng.random_range(speech.clone()), speed);
            for _ in 0..rng.random_range(6..14) {
                for _ in 0..rng.random_range(2..7) {
                    step = if speech.contains(&(position + step)) { step } else { -step };
                    position += step;
                    plan.frames.push((crops.clone(), position, offset));
                }
                step = -step;
            }
            plan.push_unknown_label(start as f32..plan.frames.len() as f32);
        } else {
            plan.add_soundtrack(&crops, example);
            // An example longer than a sample starts at a random word.
            let mut labels = &example.labels[..];
            if speech.end - speech.start > self.recipe.training.row_frames as f32 {
                labels = &labels[rng.random_range(0..labels.len())..];
                range.start = if labels.len() == example.labels.len() { range.start } else { labels[0].frames.start };
            }
            let other = examples.choose(rng).filter(|other| other.labels.len() == labels.len() && labels.len() > 1);
            match other.filter(|_| rng.random_bool(augment.splice)) {
                // Splicing two sentences prevents the network from memorising the training sentences.
                Some(other) => {
                    let splice_index = rng.random_range(1..labels.len());
                    plan.append_range(
                        &crops,
                        range.start..labels[splice_index].frames.start,
                        speed,
                        offset,
                        &labels[..splice_index],
                    );
                    let other_range = other.labels[splice_index].frames.start
                        ..(other.get_speech_range().end + trailing_pause).min(other.frame_count);
                    let other_crops = Rc::new(other.crops.open()?);
                    plan.add_soundtrack(&other_crops, other);
                    plan.append_range(&other_crops, other_range, speed, offset, &other.labels[splice_index..]);
                }
                None => plan.append_range(&crops, range, speed, offset, labels),
            }
        }
        Ok(())
    }

    fn render_plan(&self, plan: &SamplePlan, donor: Option<&ClipCrops>, rng: &mut Pcg64) -> Vec<FeatureExtractor> {
        let (config, strength) = (&self.recipe.augment, self.recipe.augment.strength);
        let render_crop = |(index, &crop): (usize, &CropSpec)| {
            let is_tinted =
                index == 0 && self.recipe.has_tint_augmentation() && rng.random::<f32>() < config.tint * strength;
            let sequence_index = if is_tinted { plan.frames[0].0.sequences.len() - 1 } else { index };
            let mut images: Vec<_> = plan
                .frames
                .iter()
                .map(|(crops, position, _)| crops.sequences[sequence_index].interpolate_frame(*position))
                .collect();
            if is_tinted {
                let tint = Tint::sample(&images[0], rng);
                images.iter_mut().for_each(|image| *image = tint.to_grey(image));
            }
            if let Some(donor) = donor.filter(|_| crop.get_channel_count() == 1) {
                transfer_appearance(&mut images, &donor.sequences[index], donor.frame_count() as f32, rng);
            }
            let augmentation = ImageAugmentation::sample(rng, crop, config, &images[0]);
            let jitter_amplitude = rng.random::<f32>().powi(2) * 0.5 * strength;
            let mut drift = Vec2::ZERO;
            let mut extractor = self.recipe.architecture.create_feature_extractor(crop);
            if config.amplitude > 0.0 {
                extractor.motion_gain = (sample_signed_uniform(rng) * config.amplitude * strength).exp();
            }
            drop_frames(&mut images, strength, rng);
            for (image, (crops, _, offset)) in images.iter().zip(&plan.frames) {
                drift = drift * 0.9 + sample_signed_uniform_vec2(rng) * jitter_amplitude;
                extractor.push(augmentation.apply(image, crops.sequences[index].spec.size, offset + drift, rng));
            }
            extractor
        };
        self.recipe.crops.iter().enumerate().map(render_crop).collect()
    }
}
