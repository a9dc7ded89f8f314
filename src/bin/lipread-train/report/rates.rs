//! Rates with confidence intervals, as tables and JSON: per speaker for one model, or per model for several.

use lipread::train::data::Clip;
use lipread::train::evaluate::RateEstimate;
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

/// One model's results, in the order of the clips.
pub struct ModelScores {
    pub model: String,
    /// For each metric: its JSON key, and each clip's `(count, total)`. The first metric's totals are word counts.
    pub metrics: Vec<(&'static str, Vec<(f64, f64)>)>,
    pub hypotheses: Vec<Vec<String>>,
}

/// The clips of one speaker, or all of them.
struct ClipGroup<'a> {
    scores: &'a ModelScores,
    clip_indices: Vec<usize>,
}

impl<'a> ClipGroup<'a> {
    fn new(scores: &'a ModelScores, clips: &[Clip], speaker: Option<&str>) -> Self {
        let clip_indices = (0..clips.len()).filter(|&index| speaker.is_none_or(|name| clips[index].speaker == name));
        Self { scores, clip_indices: clip_indices.collect() }
    }

    fn estimate_rates(&self) -> impl Iterator<Item = (&'static str, RateEstimate)> {
        let select_counts =
            |counts: &[(f64, f64)]| self.clip_indices.iter().map(|&index| counts[index]).collect::<Vec<_>>();
        self.scores.metrics.iter().map(move |(key, counts)| (*key, RateEstimate::from_counts(&select_counts(counts))))
    }

    fn count_words(&self) -> usize {
        self.clip_indices.iter().map(|&index| self.scores.metrics[0].1[index].1 as usize).sum()
    }

    fn to_json(&self) -> Map<String, Value> {
        let counts = [("clips".into(), self.clip_indices.len().into()), ("words".into(), self.count_words().into())];
        self.estimate_rates().flat_map(|(key, rate)| create_rate_fields(key, rate)).chain(counts).collect()
    }

    fn format_row(&self, name: &str) -> Vec<String> {
        let counts = [name.to_owned(), self.clip_indices.len().to_string(), self.count_words().to_string()];
        counts.into_iter().chain(self.estimate_rates().map(|(_, rate)| format_percent(rate))).collect()
    }
}

fn create_rate_fields(key: &str, rate: RateEstimate) -> [(String, Value); 2] {
    [(key.into(), rate.value.into()), (format!("{key}_interval"), json!(rate.interval))]
}

fn format_percent(RateEstimate { value, interval: [low, high] }: RateEstimate) -> String {
    format!("{:.1}% ({:.1} to {:.1})", value * 100.0, low * 100.0, high * 100.0)
}

fn list_speakers(clips: &[Clip]) -> BTreeSet<&str> {
    clips.iter().map(|clip| clip.speaker.as_str()).collect()
}

/// Estimates the first metric of `scores` minus that of `baseline`.
fn estimate_difference(scores: &ModelScores, baseline: &ModelScores) -> RateEstimate {
    RateEstimate::from_paired_difference(&scores.metrics[0].1, &baseline.metrics[0].1)
}

/// Returns one JSON object per model.
pub fn create_json_objects(models: &[ModelScores], clips: &[Clip]) -> Vec<Value> {
    let create_object = |(index, scores): (usize, &ModelScores)| {
        let mut fields = ClipGroup::new(scores, clips, None).to_json();
        let by_speaker =
            list_speakers(clips).into_iter().map(|name| (name, ClipGroup::new(scores, clips, Some(name)).to_json()));
        fields.extend([("model".into(), json!(scores.model)), ("speakers".into(), by_speaker.collect())]);
        if index > 0 {
            fields.extend(create_rate_fields("difference", estimate_difference(scores, &models[0])));
        }
        fields.into()
    };
    models.iter().enumerate().map(create_object).collect()
}

pub fn format_rate_table(models: &[ModelScores], clips: &[Clip]) -> String {
    let baseline = &models[0];
    let format_title = |key: &str| if key.len() == 3 { key.to_uppercase() } else { key.to_owned() };
    let mut header: Vec<_> =
        [if models.len() == 1 { "speaker" } else { "model" }, "clips", "words"].map(String::from).into();
    header.extend(baseline.metrics.iter().map(|(key, _)| format!("{} (95% interval)", format_title(key))));
    let mut rows = vec![header];
    if let [only] = models {
        let speakers = Some(list_speakers(clips)).filter(|speakers| speakers.len() > 1).into_iter().flatten();
        rows.extend(speakers.map(|name| ClipGroup::new(only, clips, Some(name)).format_row(name)));
        rows.push(ClipGroup::new(only, clips, None).format_row("all"));
    } else {
        rows[0].push(format!("{} minus baseline", format_title(baseline.metrics[0].0)));
        for (index, scores) in models.iter().enumerate() {
            let mut row = ClipGroup::new(scores, clips, None).format_row(&scores.model);
            row.extend((index > 0).then(|| format_percent(estimate_difference(scores, baseline))));
            rows.push(row);
        }
    }
    super::format_table(&rows)
}
