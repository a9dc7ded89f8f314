//! `explain`: visualises a model's saliency or attention on one clip.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lipread::compute::Compute;
use lipread::files;
use lipread::model::Model;
use lipread::reader::{Engine, ReaderSettings};
use lipread::train::data::{Clip, CropCache};
use lipread::train::evaluate::{classify_words, transcribe_clip};
use lipread::train::explain::{OutputFormat, compute_occlusion_saliency, save_attention, save_saliency};

use crate::arguments::{ExplainArguments, ExplainMethod};

/// Occlusion runs inference on the clip hundreds of times, and a longer contact sheet would be too large to view.
const MAX_CLIP_DURATION: Duration = Duration::from_secs(20);

/// Returns the text for standard output.
pub fn run_explain(
    ExplainArguments { method, model, video, out, resources }: ExplainArguments,
    compute: Compute,
) -> Result<String> {
    let engine = Arc::new(Engine::new(&Model::open(&model)?, compute)?);
    let format = OutputFormat::from_path(&out)?;
    if let ExplainMethod::Attention = method {
        let input_window = engine.metadata.architecture.as_config().get_input_window();
        let has_attention = input_window.is_some_and(|window| window.has_attention_weights);
        ensure!(has_attention, "{model} has no attention consensus: use a word model such as grid-words");
        ensure!(format == OutputFormat::ContactSheet, "--out must be a .png file for attention, got {}", out.display());
    }
    files::check_writable(&out)?;
    let cache = CropCache::new(resources.cache, &engine.metadata, compute)?.with_max_duration(MAX_CLIP_DURATION);
    let cached =
        cache.prepare_all_clips(&[Clip::with_transcript(video)?])?.pop().context("the crop cache returned no clip")?;
    let crops = cached.crops.open()?;
    match method {
        ExplainMethod::Occlusion => save_saliency(&compute_occlusion_saliency(&engine, &crops)?, &out)?,
        ExplainMethod::Attention => {
            let (words, spans) = match &cached.clip.spans {
                Some(spans) => (cached.clip.words.clone(), spans.clone()),
                None => {
                    let recognised = transcribe_clip(&engine, &ReaderSettings::default(), &crops)?.into_iter();
                    recognised.map(|word| (word.text, word.start.as_secs_f32()..word.end.as_secs_f32())).unzip()
                }
            };
            save_attention(&classify_words(&engine, &crops, &words, &spans)?, cached.clip.spans.is_some(), &out)?;
        }
    }
    Ok(format!("Wrote {}", out.display()))
}
