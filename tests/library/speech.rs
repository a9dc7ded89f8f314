//! Audio stream recognition with the published models, the engine cache, and the input validation of
//! `Reader`.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use lipread::compute::Compute;
use lipread::decode::BiasingConfig;
use lipread::face::{Face, FrameFaces, TrackerSettings};
use lipread::files::{hash_contents, write_atomically};
use lipread::model::{AudioModel, BundledModel};
use lipread::reader::audio::{AudioSettings, AudioStream, Language, decode_requests};
use lipread::reader::{Engine, Reader, ReaderSettings};
use lipread::types::samples_to_duration;
use lipread::{Error, Word};
use presenter::SPOKEN_TEXT;
use support::TempDirectory;
use support::audio::{
    SAMPLE_RATE, compute_wer, decode_audio, get_spoken_sample_path, join_utterances, list_utterances, normalise_text,
};
use support::parakeet::{CTC_MODEL, TDT_MODEL};

fn load_model(id: &str) -> Arc<AudioModel> {
    AudioModel::shared(id, Compute::named("cpu").unwrap()).unwrap()
}

/// Also checks that the words are in order, and that none starts before an earlier watermark.
fn recognise_samples(model: &Arc<AudioModel>, settings: AudioSettings, samples: &[f32]) -> Vec<Word> {
    let (mut stream, mut words, mut watermark) =
        (AudioStream::new(model.clone(), settings), Vec::new(), Duration::ZERO);
    for offset in (0..samples.len() + 1000).step_by(1000) {
        match samples.get(offset..samples.len().min(offset + 1000)).filter(|chunk| !chunk.is_empty()) {
            Some(chunk) => stream.accept(samples_to_duration(offset), chunk),
            None => stream.end_input(),
        }
        AudioStream::decode_streams(&mut [&mut stream]).unwrap();
        words.extend(stream.take_words().into_iter().inspect(|word| assert!(word.start >= watermark, "{word:?}")));
        watermark = stream.get_watermark(samples_to_duration(offset));
    }
    assert!(words.is_sorted_by(|a, b| a.end <= b.start) && words.iter().all(|word| word.start < word.end));
    words
}

fn join_words(words: &[Word]) -> String {
    lipread::tokenizer::text::join_words(words.iter().map(|word| word.text.as_str()))
}

fn create_hotword_settings(hotwords: &str, hotword_bonus: f32) -> AudioSettings {
    let mut biasing = BiasingConfig::default();
    biasing.set_hotwords(hotwords);
    biasing.hotword_bonus = hotword_bonus;
    AudioSettings { biasing: biasing.into(), ..Default::default() }
}

#[support::requires(audio_models)]
#[test]
fn tdt_and_ctc_heads_emit_timed_words_and_apply_hotword_biasing() {
    let samples = decode_audio(&get_spoken_sample_path());
    for model in [TDT_MODEL, CTC_MODEL].map(load_model) {
        let words = recognise_samples(&model, AudioSettings::default(), &samples);
        assert_eq!(compute_wer(SPOKEN_TEXT, &join_words(&words)), 0.0, "{}", join_words(&words));
        // The speech starts at 0.5 s and ends at 13.9 s.
        let (start, end) = (words[0].start.as_secs_f64(), words[words.len() - 1].end.as_secs_f64());
        assert!((0.35..0.7).contains(&start) && (13.7..14.2).contains(&end), "{start} {end}");

        let biased = join_words(&recognise_samples(&model, create_hotword_settings("Sale, Zebedee", 5.0), &samples));
        assert_eq!(normalise_text(&biased), normalise_text(&SPOKEN_TEXT.replace("sail", "sale")));
        assert!(biased.contains("not Sale until"), "{biased}");
    }
}

#[support::requires(audio_models)]
#[test]
fn words_do_not_depend_on_chunking_or_on_the_order_of_decoding() {
    let model = load_model(TDT_MODEL);
    let samples = decode_audio(&get_spoken_sample_path());
    let mut stream = AudioStream::new(model.clone(), AudioSettings::default());
    stream.accept(Duration::ZERO, &samples);
    stream.end_input();
    let requests = stream.take_requests(usize::MAX);
    assert!(requests.len() > 1);
    for request in requests.into_iter().rev() {
        assert_eq!(stream.take_words(), []);
        stream.submit_results(&decode_requests(vec![request]).unwrap());
    }
    assert_eq!(stream.take_words(), recognise_samples(&model, AudioSettings::default(), &samples));
}

#[support::requires(audio_models)]
#[test]
fn transcript_is_invariant_to_leading_silence_gain_clipping_and_nan() {
    let model = load_model(TDT_MODEL);
    let sentence = decode_audio(&get_spoken_sample_path())[SAMPLE_RATE / 2..7 * SAMPLE_RATE / 2].to_vec();
    let mut inputs: Vec<_> =
        [0, 3200, 6400, 8000, 9600, 16_000, 32_000].map(|length| [&vec![0.0; length], &sentence[..]].concat()).into();
    inputs.extend([0.003, 20.0].map(|gain| sentence.iter().map(|sample| sample * gain).collect()));
    inputs.push(
        sentence
            .iter()
            .zip(0..)
            .map(|(&sample, index)| {
                [f32::NAN, f32::INFINITY].get(index % 4000).map_or(sample, |&non_finite| non_finite)
            })
            .collect(),
    );
    for (index, samples) in inputs.iter().enumerate() {
        let text = join_words(&recognise_samples(&model, AudioSettings::default(), samples));
        assert_eq!(normalise_text(&text).join(" "), "good evening and welcome to the news", "input {index}");
    }
}

#[support::requires(audio_models)]
#[test]
fn silence_queues_no_windows_and_advances_the_watermark() {
    let model = load_model(TDT_MODEL);
    let mut stream = AudioStream::new(model, AudioSettings::default());
    for second in 0..60 {
        let noise = (0..SAMPLE_RATE).map(|index| if second < 30 { 0.0 } else { (index * index % 101) as f32 * 1e-6 });
        stream.accept(Duration::from_secs(second), &noise.collect::<Vec<_>>());
        assert_eq!(stream.count_pending_windows(), 0);
    }
    assert!(stream.get_watermark(Duration::from_secs(60)) > Duration::from_secs(59));
}

#[support::requires(clips, audio_models)]
#[test]
fn music_and_crowd_noise_produce_no_words() {
    let (data_directory, model) = (support::get_test_data_directory(), load_model(TDT_MODEL));
    for path in lipread::files::walk_directory(&data_directory.join("audio/noise-test")).flatten() {
        assert_eq!(
            join_words(&recognise_samples(&model, AudioSettings::default(), &decode_audio(&path))),
            "",
            "{}",
            path.display()
        );
    }
}

#[support::requires(clips, audio_models)]
#[test]
fn no_utterance_is_deleted_at_frequent_speaker_changes() {
    let (data_directory, model) = (support::get_test_data_directory(), load_model(TDT_MODEL));
    let mut utterances = list_utterances(&data_directory);
    utterances.retain(|(path, _)| decode_audio(path).len() < 4 * SAMPLE_RATE);
    // Sorts by utterance number, so that consecutive utterances have different speakers.
    utterances.sort_by_key(|(path, _)| path.to_string_lossy().rsplit('-').next().map(str::to_owned));
    let (samples, reference) = join_utterances(&utterances, 0.3);
    let hypothesis = join_words(&recognise_samples(&model, AudioSettings::default(), &samples));
    let recognised: Vec<_> = normalise_text(&hypothesis).join(" ").chars().collect();
    for (_, text) in &utterances {
        let is_match = |span: &[char]| strsim::normalized_levenshtein(text, &String::from_iter(span)) > 0.6;
        assert!(recognised.windows(text.len()).any(is_match), "{text}: {hypothesis}");
    }
    assert!(utterances.len() > 10 && compute_wer(&reference, &hypothesis) < 15.0, "{hypothesis}");
}

#[support::requires(audio_models)]
#[test]
fn a_language_code_selects_the_script() {
    let parse_code = |text: &str| text.parse::<Language>().map(|language| language.code).ok();
    assert_eq!(["en", "deu", "pt-BR", "RU_ru"].map(parse_code), ["en", "de", "pt", "ru"].map(|code| Some(code.into())));
    assert_eq!(["english", "", "und", "qq"].map(parse_code), [const { None }; 4]);
    let model = load_model(TDT_MODEL);
    assert!(model.check_language(&"zh".parse().unwrap()).is_err());
    let settings = AudioSettings { language: "ru".parse().ok(), min_confidence: 0.0, ..Default::default() };
    let text = join_words(&recognise_samples(&model, settings, &decode_audio(&get_spoken_sample_path())));
    assert!(!text.is_empty() && !text.contains(|character: char| character.is_ascii_alphabetic()), "{text}");
}

#[test]
fn a_model_file_is_cached_until_it_is_rewritten_or_replaced() {
    let load_engine = |model: &str| Engine::shared(model, Compute::named("cpu").unwrap()).unwrap();
    let weights = BundledModel::from_name("grid").unwrap().weights;
    let bundled = load_engine("grid");
    assert!(Arc::ptr_eq(&bundled, &load_engine("grid")));
    assert_eq!(bundled.content_hash, hash_contents(weights).unwrap());

    // The parser does not read the appended byte, so the versions have equal sizes and differ only in their hashes.
    let versions = [0, 1, 2].map(|byte| [weights, &[byte]].concat());
    let directory = TempDirectory::default();
    let path = directory.write("model.safetensors", &versions[0]);
    let load_file = || load_engine(path.to_str().unwrap());
    let original = load_file();
    assert!(Arc::ptr_eq(&original, &load_file()));

    // An explicit mtime keeps the test independent of the file system's timestamp resolution.
    let reset_mtime = || File::options().write(true).open(&path).unwrap().set_modified(UNIX_EPOCH).unwrap();
    std::fs::write(&path, &versions[1]).unwrap();
    reset_mtime();
    let rewritten = load_file();
    write_atomically(&path, &versions[2]).unwrap();
    reset_mtime();
    let replaced = load_file();
    assert_eq!(
        [original, rewritten, replaced].map(|engine| engine.content_hash),
        versions.map(|bytes| hash_contents(&bytes[..]).unwrap())
    );
}

#[test]
fn push_reports_a_missing_crop_and_accept_skips_the_face() {
    let engine = Engine::shared("grid", Compute::named("cpu").unwrap()).unwrap();
    let mut reader = Reader::new(engine.clone(), ReaderSettings::default());
    assert_eq!(*TrackerSettings::default().crops, engine.crops);
    let mut frame = FrameFaces { specs: Default::default(), faces: Vec::new() };
    assert_eq!(reader.push(Duration::ZERO, &frame).unwrap(), []);

    frame.faces.push(Face::default());
    let error = reader.push(Duration::from_millis(40), &frame).unwrap_err();
    assert!(
        matches!(&error, Error::MissingCrop { model, crop } if model == "grid" && *crop == engine.crops[0].to_string()),
        "{error}"
    );
    assert!(error.to_string().contains("TrackerSettings::crops"), "{error}");
    reader.accept(Duration::from_millis(40), &frame);
    assert!(!reader.is_ready());

    // A face with an occluded mouth has no crops although the tracker's settings are correct.
    frame.specs = engine.crops.as_slice().into();
    assert_eq!(reader.push(Duration::from_millis(80), &frame).unwrap(), []);
}
