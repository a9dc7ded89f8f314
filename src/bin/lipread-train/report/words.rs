//! The paper's error analysis of word models, as tables, JSON and plots.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use lipread::train::evaluate::{Lexicon, WindowResult, compute_accuracy};
use lipread::train::explain::save_attention;
use lipread::train::plot::{Series, draw_line_charts};
use serde::Serialize;

use super::format_table;

const MAX_CONFUSIONS: usize = 10;

#[derive(Serialize)]
struct WindowGroup {
    windows: usize,
    accuracy: f64,
}

#[derive(Serialize)]
struct Confusion<'a> {
    #[serde(rename = "said")]
    reference: &'a str,
    #[serde(rename = "read")]
    hypothesis: &'a str,
    windows: usize,
}

#[derive(Serialize)]
pub struct Analysis<'a> {
    by_word: BTreeMap<&'a str, WindowGroup>,
    /// Excludes words that are not in the lexicon.
    by_visemes: BTreeMap<usize, WindowGroup>,
    confusions: Vec<Confusion<'a>>,
    /// The mean distance between the learned and the reference boundaries, in frames.
    pub mean_hamming_distance: f64,
    by_hamming_distance: BTreeMap<usize, WindowGroup>,
    /// The first window with attention weights.
    #[serde(skip)]
    example: Option<&'a WindowResult>,
}

fn group_windows<'a, K: Ord>(
    windows: &'a [WindowResult],
    key: impl Fn(&'a WindowResult) -> Option<K>,
) -> BTreeMap<K, WindowGroup> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    for (key, window) in windows.iter().filter_map(|window| Some((key(window)?, window))) {
        groups.entry(key).or_default().push(window);
    }
    groups
        .into_iter()
        .map(|(key, group)| (key, WindowGroup { windows: group.len(), accuracy: compute_accuracy(group) }))
        .collect()
}

impl<'a> Analysis<'a> {
    pub fn new(windows: &'a [WindowResult], lexicon: &Lexicon) -> Self {
        let misclassified = group_windows(windows, |window| {
            (!window.is_correct()).then_some((&*window.reference, &*window.hypothesis))
        });
        let mut confusions: Vec<_> = misclassified
            .into_iter()
            .map(|((reference, hypothesis), WindowGroup { windows, .. })| Confusion { reference, hypothesis, windows })
            .collect();
        confusions.sort_by_key(|confusion| std::cmp::Reverse(confusion.windows));
        confusions.truncate(MAX_CONFUSIONS);
        let distances: usize = windows.iter().map(WindowResult::compute_hamming_distance).sum();
        Self {
            by_word: group_windows(windows, |window| Some(&*window.reference)),
            by_visemes: group_windows(windows, |window| lexicon.count_visemes(&window.reference)),
            confusions,
            mean_hamming_distance: distances as f64 / windows.len().max(1) as f64,
            by_hamming_distance: group_windows(windows, |window| Some(window.compute_hamming_distance())),
            example: windows.iter().find(|window| !window.head_weights.is_empty()),
        }
    }

    pub fn format_tables(&self) -> String {
        fn format_groups<K: ToString>(title: &str, groups: &BTreeMap<K, WindowGroup>) -> String {
            let format_row = |(key, group): (&K, &WindowGroup)| {
                vec![key.to_string(), group.windows.to_string(), format!("{:.1}%", group.accuracy * 100.0)]
            };
            let header = [title, "windows", "accuracy"].map(String::from).into();
            format_table(&std::iter::once(header).chain(groups.iter().map(format_row)).collect::<Vec<_>>())
        }
        let mut confusions = vec![["reference", "hypothesis", "windows"].map(String::from).into()];
        confusions.extend(self.confusions.iter().map(|confusion| {
            vec![confusion.reference.into(), confusion.hypothesis.into(), confusion.windows.to_string()]
        }));
        let distances = format_groups("Hamming distance", &self.by_hamming_distance);
        [
            format_groups("word", &self.by_word),
            format_groups("visemes", &self.by_visemes),
            format_table(&confusions),
            distances,
        ]
        .join("\n\n")
    }
}

/// Saves the paper's Figures 5 to 8 in `directory`, with one series per model.
pub fn save_plots(directory: &Path, models: &[(&str, Analysis)]) -> Result<()> {
    const DISTANCE_LABEL: &str = "Hamming distance between learned and true boundaries";
    let save_plot = |name: &str, axis_labels: [&str; 2], by_distance: bool, get_value: fn(&WindowGroup) -> f64| {
        let lines = models.iter().map(|(model, analysis)| {
            let groups = if by_distance { &analysis.by_hamming_distance } else { &analysis.by_visemes };
            Series { name: model, points: groups.iter().map(|(&key, group)| (key as f64, get_value(group))).collect() }
        });
        draw_line_charts(&[(axis_labels, &lines.collect::<Vec<_>>())])?.save_png(&directory.join(name))
    };
    save_plot("accuracy-by-visemes.png", ["visemes in the word", "accuracy, %"], false, |group| {
        group.accuracy * 100.0
    })?;
    save_plot("accuracy-by-distance.png", [DISTANCE_LABEL, "accuracy, %"], true, |group| group.accuracy * 100.0)?;
    save_plot("windows-by-distance.png", [DISTANCE_LABEL, "windows"], true, |group| group.windows as f64)?;
    let example = models.iter().find_map(|(_, analysis)| analysis.example);
    example
        .map_or(Ok(()), |window| save_attention(std::slice::from_ref(window), true, &directory.join("attention.png")))
}
