//! `eval`: evaluates models on the same clips.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use lipread::compute::Compute;
use lipread::decode::{BiasingConfig, LanguageModel};
use lipread::model::Model;
use lipread::reader::{Engine, ReaderSettings};
use lipread::tokenizer::text::join_words;
use lipread::train::data::{CachedClip, Clip, CropCache, Transcripts};
use lipread::train::evaluate::{ErrorCounts, Lexicon, WindowResult, find_false_words, score_clips, score_windows};
use serde_json::{Value, json};

use crate::arguments::EvalArguments;
use crate::load_all_clips;
use crate::report::false_words::{NegativeScores, format_false_word_table};
use crate::report::rates::{self, ModelScores};
use crate::report::words::{Analysis, save_plots};

/// Returns the text for standard output.
pub fn run_eval(arguments: EvalArguments, compute: Compute) -> Result<String> {
    let (names, data_path) = match &arguments.inputs[..] {
        [names @ .., data_path] if !names.is_empty() => (names, Some(data_path)),
        names if arguments.negatives.is_some() => (names, None),
        _ => bail!("eval requires at least one MODEL, followed by DATA"),
    };
    let names: Vec<_> = names.iter().map(|name| name.to_string_lossy().into_owned()).collect();
    let models = names.iter().map(|name| Model::open(name)).collect::<Result<Vec<_>>>()?;
    let has_input_window = |model: &Model| model.metadata.architecture.as_config().get_input_window().is_some();
    let scores_windows = !arguments.stream && models.iter().all(has_input_window);
    ensure!(scores_windows || arguments.plots.is_none(), "--plots requires word models, such as grid-words");
    let load_clips = |path: Option<&PathBuf>, transcripts| {
        path.map_or(Ok(Vec::new()), |path| load_all_clips(path, arguments.split, transcripts))
    };
    let clips = load_clips(data_path, Transcripts::Required)?;
    let negatives = load_clips(arguments.negatives.as_ref(), Transcripts::Ignored)?;
    let lexicon = Lexicon::open(arguments.lexicon.as_deref())?;
    let mut biasing = BiasingConfig::default();
    biasing.set_hotwords(&arguments.hotwords);
    biasing.language_model = arguments.language_model.as_deref().map(LanguageModel::shared).transpose()?;
    (biasing.hotword_bonus, biasing.language_weight) = (arguments.hotword_bonus, arguments.language_weight);
    let settings = ReaderSettings {
        search: arguments.decoder,
        min_confidence: arguments.min_confidence,
        biasing: biasing.into(),
        ..Default::default()
    };
    let (mut scores, mut windows, mut negative_scores) = (Vec::new(), Vec::new(), Vec::new());
    for (name, model) in names.iter().zip(&models) {
        let cache = CropCache::new(arguments.resources.cache.clone(), &model.metadata, compute)?;
        let (engine, cached) = (Arc::new(Engine::new(model, compute)?), cache.prepare_all_clips(&clips)?);
        if !negatives.is_empty() {
            let cached = cache.prepare_all_clips(&negatives)?;
            let find_words =
                |low_latency| find_false_words(&engine, &ReaderSettings { low_latency, ..settings.clone() }, &cached);
            negative_scores.push(NegativeScores {
                model: name.clone(),
                default_mode: find_words(false)?,
                word_mode: find_words(true)?,
            });
        }
        if clips.is_empty() {
            continue;
        }
        if scores_windows {
            let results = score_windows(&engine, &cached)?;
            scores.push(score_accuracy(name, &results));
            windows.push(results.into_iter().flatten().collect::<Vec<_>>());
        } else {
            engine.describe_unencodable_hotwords(&settings).inspect(|warning| tracing::warn!("{warning}"));
            scores.push(score_error_rates(name, &engine, &settings, &cached)?);
        }
    }
    let analyses: Vec<_> =
        names.iter().zip(&windows).map(|(name, windows)| (name.as_str(), Analysis::new(windows, &lexicon))).collect();
    arguments.plots.as_ref().map_or(Ok(()), |directory| save_plots(directory, &analyses))?;
    let listed_negatives = if arguments.transcripts { &negatives[..] } else { &[] };
    if arguments.json {
        let mut objects = create_json_objects(&scores, &analyses, &clips, arguments.transcripts);
        objects.resize(names.len(), json!({"model": names[0]}));
        objects
            .iter_mut()
            .zip(&negative_scores)
            .for_each(|(object, scores)| object["negatives"] = scores.to_json(listed_negatives));
        return Ok(if objects.len() == 1 { objects.remove(0) } else { json!({"models": objects}) }.to_string());
    }
    let tables = [
        (!clips.is_empty()).then(|| format_tables(&scores, &analyses, &clips, arguments.transcripts)),
        (!negatives.is_empty()).then(|| format_false_word_table(&negative_scores, listed_negatives)),
    ];
    Ok(tables.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
}

fn score_error_rates(
    name: &str,
    engine: &Arc<Engine>,
    settings: &ReaderSettings,
    clips: &[CachedClip],
) -> Result<ModelScores> {
    let (hypotheses, errors): (Vec<_>, Vec<_>) = score_clips(engine, settings, clips)?.into_iter().unzip();
    let collect_counts = |get_counts: fn(&ErrorCounts) -> (usize, usize)| {
        errors.iter().map(get_counts).map(|(count, total)| (count as f64, total as f64)).collect()
    };
    let metrics = vec![
        ("wer", collect_counts(|errors| (errors.word_errors, errors.word_count))),
        ("cer", collect_counts(|errors| (errors.character_errors, errors.character_count))),
    ];
    Ok(ModelScores { model: name.into(), metrics, hypotheses })
}

fn score_accuracy(name: &str, clips: &[Vec<WindowResult>]) -> ModelScores {
    let count_correct =
        |clip: &Vec<WindowResult>| (clip.iter().filter(|window| window.is_correct()).count() as f64, clip.len() as f64);
    let hypotheses = clips.iter().map(|clip| clip.iter().map(|window| window.hypothesis.clone()).collect()).collect();
    ModelScores {
        model: name.into(),
        metrics: vec![("accuracy", clips.iter().map(count_correct).collect())],
        hypotheses,
    }
}

fn join_strings(words: &[String]) -> String {
    join_words(words.iter().map(String::as_str))
}

fn create_json_objects(
    scores: &[ModelScores],
    analyses: &[(&str, Analysis)],
    clips: &[Clip],
    includes_transcripts: bool,
) -> Vec<Value> {
    let mut objects = rates::create_json_objects(scores, clips);
    objects.iter_mut().zip(analyses).for_each(|(object, (_, analysis))| object["analysis"] = json!(analysis));
    for (object, scores) in objects.iter_mut().zip(scores).filter(|_| includes_transcripts) {
        let rows = clips.iter().zip(&scores.hypotheses).map(|(clip, hypothesis)| {
            let (reference, hypothesis) = (join_strings(&clip.words), join_strings(hypothesis));
            json!({"video": clip.video.to_string_lossy(), "said": reference, "read": hypothesis})
        });
        object["transcripts"] = rows.collect();
    }
    objects
}

fn format_tables(
    scores: &[ModelScores],
    analyses: &[(&str, Analysis)],
    clips: &[Clip],
    includes_transcripts: bool,
) -> String {
    let mut lines = Vec::new();
    for (index, clip) in clips.iter().enumerate().filter(|_| includes_transcripts) {
        let hypotheses: Vec<_> = scores.iter().map(|scores| join_strings(&scores.hypotheses[index])).collect();
        lines.push(format!("{}\t{}\t{}", clip.format_location(), join_strings(&clip.words), hypotheses.join("\t")));
    }
    if let [(_, analysis)] = analyses {
        lines.push(analysis.format_tables() + "\n");
    }
    if !analyses.is_empty() {
        let mut rows = vec![["model", "mean Hamming distance"].map(String::from).into()];
        rows.extend(
            analyses
                .iter()
                .map(|(name, analysis)| vec![name.to_string(), format!("{:.1}", analysis.mean_hamming_distance)]),
        );
        lines.push(crate::report::format_table(&rows) + "\n");
    }
    lines.push(rates::format_rate_table(scores, clips));
    lines.join("\n")
}
