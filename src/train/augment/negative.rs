//! Plans samples of negatives with the cuts, pauses and tempo of the other samples, so that only the speech differs.

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64;

use super::random::sample_segment_offset;
use super::sample_plan::SamplePlan;
use crate::train::data::Example;
use crate::train::recipe::Recipe;

const SEGMENT_FRAMES: Range<f32> = 30.0..100.0;
/// Most segments are slowed, since scripted sentences are slower than conversation.
const SPEEDS: Range<f32> = 0.6..1.15;
/// The probability that a segment starts at a speech onset, and that a held frame precedes or follows it. Real speech
/// has few pauses, so a network would otherwise accept any speech next to one.
const PAUSE_PROBABILITY: f64 = 0.5;

pub fn plan_negative_sample(negatives: &[Example], recipe: &Recipe, rng: &mut Pcg64) -> Result<SamplePlan> {
    let example = &negatives[rng.random_range(0..negatives.len())];
    let (crops, held_crops) = (Rc::new(example.crops.open()?), Rc::new(example.crops.open()?));
    let mut plan = SamplePlan::default();
    plan.add_soundtrack(&crops, example);
    while plan.frames.len() < recipe.training.row_frames {
        let (speed, offset) = (rng.random_range(SPEEDS), sample_segment_offset(recipe.augment.strength, rng));
        let length = (rng.random_range(SEGMENT_FRAMES) * speed).min(example.frame_count);
        let onset = example.labels.choose(rng).filter(|_| rng.random_bool(PAUSE_PROBABILITY));
        let start = onset.map_or_else(|| rng.random_range(0.0..example.frame_count), |label| label.frames.start - 4.0);
        let start = start.clamp(0.0, example.frame_count - length);
        let mut hold_frame = |plan: &mut SamplePlan, position: f32| {
            let frame_count =
                rng.random_range(2..recipe.training.pause_frames) * usize::from(rng.random_bool(PAUSE_PROBABILITY));
            plan.frames.extend(vec![(held_crops.clone(), position - 0.5, offset); frame_count]);
        };
        hold_frame(&mut plan, start);
        plan.append_excerpt(&crops, start..start + length, speed, offset, &example.labels);
        hold_frame(&mut plan, start + length);
    }
    Ok(plan)
}
