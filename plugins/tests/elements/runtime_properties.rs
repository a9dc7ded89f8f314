//! Properties that change in the PLAYING state.

use gst::prelude::*;
use gstlipread::meta::{Caption, Faces};
use lipread::model::Model;
use presenter::SAMPLE_SENTENCES;
use support::TempDirectory;
use support::pipeline::Pipeline;

use crate::*;

/// Sets `property` in the pause before the sample video's sentence at `sentence_index`.
fn set_property_before_sentence(
    pipeline: &Pipeline,
    sentence_index: usize,
    element: &str,
    property: &'static str,
    value: &str,
) {
    let (element, value) = (pipeline.get_element(element).downgrade(), value.to_owned());
    let time = get_sample_words()[sentence_index * 6].start - 0.2;
    pipeline
        .schedule_action("c.sink", time, move || element.upgrade().unwrap().set_property_from_str(property, &value));
}

#[test]
fn mute_outputs_only_gaps_and_discards_the_muted_words() {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    pipeline.get_element("r").set_property("mute", true);
    set_property_before_sentence(&pipeline, 2, "r", "mute", "false");
    let (text, json) = (pipeline.record_pad("r.text"), pipeline.record_pad("r.json"));
    let frames = pipeline.collect_buffers("video.sink", |frame| Caption::read(frame));
    pipeline.run();
    assert_eq!(
        (text.get_text().as_str(), json.get_words().len(), pipeline.get_cue_messages().len()),
        (SAMPLE_SENTENCES[2], 6, 1)
    );
    assert_eq!(text.validate_timeline(), 0.0..get_sample_duration());
    assert!(frames.lock().iter().flatten().all(|caption| SAMPLE_SENTENCES[2].starts_with(&caption.whole_text)));
}

#[test]
fn blocklisted_words_appear_in_no_output() {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    pipeline.get_element("r").set_property("blocklist", "RED, nine");
    set_property_before_sentence(&pipeline, 1, "r", "blocklist", "RED, nine green");
    let (text, json) = (pipeline.record_pad("r.text"), pipeline.record_pad("r.json"));
    let frames = pipeline.collect_buffers("video.sink", |frame| Caption::read(frame));
    pipeline.run();
    assert_eq!(text.get_text(), get_sample_text().replace("red ", "").replace("nine ", "").replace("green ", ""));
    let other_outputs = format!("{:?} {:?} {:?}", json.get_words(), pipeline.get_cue_messages(), frames.lock());
    assert!(
        other_outputs.contains("white") && !["red", "nine", "green"].iter().any(|word| other_outputs.contains(word))
    );
}

#[test]
fn region_selects_faces_and_an_invalid_value_keeps_the_previous_one() {
    let pipeline = create_sample_pipeline(RECOGNITION_BRANCH);
    pipeline.get_element("c").set_property("region", "0,0,0.2,1");
    set_property_before_sentence(&pipeline, 1, "c", "region", "0.25,0,0.5,1");
    set_property_before_sentence(&pipeline, 2, "c", "region", "left");
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    assert_eq!(text.get_text(), SAMPLE_SENTENCES[1..].join(" "));
    assert_one_message_contains(&pipeline.get_warnings(), "Keeping the region");
}

#[test]
fn hotwords_change_while_playing_and_the_language_model_is_applied() {
    let directory = TempDirectory::default();
    let arpa = directory.write("lm", "\\data\\\n\\1-grams:\n-2 <unk>\n-30 red\n-30 green\n\\end\\");
    let pipeline = create_sample_pipeline(
        &RECOGNITION_BRANCH.replace("name=r", &format!("name=r language-model={}", arpa.display())),
    );
    set_property_before_sentence(&pipeline, 1, "r", "hotwords", "Green, Mbappé");
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    assert!(
        !text.get_text().contains("red") && text.get_text().ends_with("lay Green by x four please"),
        "{}",
        text.get_text()
    );
    assert_one_message_contains(&pipeline.get_warnings(), "cannot encode these hotwords: Mbappé");
}

/// Saves the `grid` model with a 1% wider crop and an upper-case vocabulary, and returns its path.
fn save_uppercase_model(directory: &TempDirectory) -> String {
    let mut model = Model::open("grid").unwrap();
    let metadata = &mut model.metadata;
    metadata.crops[0].span *= 1.01;
    metadata.vocabulary.iter_mut().chain(&mut metadata.decoding.grammar).for_each(|text| *text = text.to_uppercase());
    model.save(&directory.join("uppercase")).unwrap();
    directory.join("uppercase").display().to_string()
}

#[test]
fn the_model_changes_while_playing_and_an_invalid_one_is_rejected() {
    let (directory, pipeline) = (TempDirectory::default(), create_sample_pipeline(RECOGNITION_BRANCH));
    set_property_before_sentence(&pipeline, 1, "r", "model", &save_uppercase_model(&directory));
    set_property_before_sentence(&pipeline, 2, "r", "model", "missing");
    let text = pipeline.record_pad("r.text");
    pipeline.run();
    assert_eq!(text.get_text(), format!("{} {}", SAMPLE_SENTENCES[0], SAMPLE_SENTENCES[1..].join(" ").to_uppercase()));
    assert_one_message_contains(&pipeline.get_warnings(), "Keeping the current model");
}

#[test]
fn each_tee_branch_receives_the_crops_for_its_model() {
    let directory = TempDirectory::default();
    let model = save_uppercase_model(&directory);
    let pipeline = create_sample_pipeline(&format!(
        "lipcrop name=c ! tee name=t ! queue ! lipread name=a ! srtenc ! fakesink  t. ! queue ! lipread name=b model={model} ! srtenc ! fakesink"
    ));
    let (lowercase, uppercase) = (pipeline.record_pad("a.text"), pipeline.record_pad("b.text"));
    let crop_counts = pipeline.collect_buffers("c.src", |frame| Faces::read(frame).unwrap().frame.specs.len());
    pipeline.run();
    assert_eq!([lowercase.get_text(), uppercase.get_text()], [get_sample_text(), get_sample_text().to_uppercase()]);
    assert!(crop_counts.lock().iter().all(|count| *count == 2));
}
