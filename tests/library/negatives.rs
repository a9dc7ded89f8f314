//! `--negatives`: training, calibration and the count of false words.

use lipread::model::Model;
use presenter::SyntheticClip;
use support::commands::{run_expecting_failure, run_successfully};

use crate::assert_contains;
use crate::trainer::{CORPUS, RECIPE, create_trainer_command, evaluate_wer};

const DECODING: &str = "[decoding]\ngrammar = ['goal|foul|über goal|foul|über goal|foul|über']\npatient_words = 3";
const SENTENCES: [&str; 3] = ["rain would close the road", "people think about water", "first they make time"];

fn count_false_words(model: &str, negatives: &str) -> serde_json::Value {
    let mut eval = create_trainer_command(&format!("eval {model} --negatives {negatives} --json --transcripts"));
    serde_json::from_str::<serde_json::Value>(&run_successfully(&mut eval)).unwrap()["negatives"].take()
}

#[test]
fn training_with_negatives_removes_false_words_for_another_speaker() {
    for (name, seed) in
        ["interviews/a", "interviews/b", "interviews/c", "interviews/d", "unseen/e"].into_iter().zip(20..)
    {
        std::fs::create_dir_all(CORPUS.join(name)).unwrap();
        let mut sentences = SENTENCES;
        sentences.rotate_left(seed as usize % 3);
        SyntheticClip::new(&sentences[..2], seed).save(&CORPUS.join(name).join("clip.mp4")).unwrap();
    }
    let recipe = RECIPE.replace("[training]", &format!("{DECODING}\n[training]\naudio_loss = 0.1"));
    std::fs::write(CORPUS.join("verified.toml"), recipe).unwrap();
    let fit =
        |arguments: &str| create_trainer_command(&format!("fit {arguments} --train train --hold-out 0 --threads 1"));
    run_successfully(&mut fit("verified.toml --out baseline"));
    let before = count_false_words("baseline", "unseen");
    let [word_count, minutes, rate] =
        ["false_words", "minutes", "false_words_per_minute"].map(|key| before[key].as_f64().unwrap());
    assert!(
        word_count >= 3.0 && (rate - word_count / minutes).abs() < 1e-6 && before["transcripts"][0]["read"].is_string(),
        "{before}"
    );

    let report = run_successfully(&mut fit(
        "verified.toml --init baseline --same-grammar --negatives interviews --out calibrated",
    ));
    let line = report.lines().find(|line| line.starts_with("False words a minute")).expect(&report);
    assert!(line.contains(" before, 0.0 after") && !line.contains(" 0.0 before"), "{line}");
    assert!(Model::open(CORPUS.join("calibrated").to_str().unwrap()).unwrap().metadata.decoding.patient_evidence > 0.0);
    let after = count_false_words("calibrated", "unseen");
    assert!(
        after["false_words"] == 0 && after["false_words_per_minute_interval"][1].as_f64().unwrap() > 0.0,
        "{after}"
    );
    assert!(evaluate_wer("calibrated", "val") < 0.5);

    assert_contains(
        run_successfully(&mut create_trainer_command("calibrate baseline --negatives interviews --out strict")),
        "patient_evidence 0 to",
    );
    assert!(
        count_false_words("baseline", "interviews")["false_words"] != 0
            && count_false_words("strict", "interviews")["false_words"] == 0
    );

    assert_contains(
        run_expecting_failure(&mut fit("tiny.toml --negatives interviews/a --out never")),
        "at least 30 seconds",
    );
}
