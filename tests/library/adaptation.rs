//! `fit --init`: new words and phrases, the record of the parent, and the warning about underfitting.

use lipread::model::{BundledModel, Model};
use presenter::SAMPLE_SENTENCES;
use support::TempDirectory;
use support::commands::run_successfully;

use crate::assert_contains;
use crate::trainer::{CORPUS, RECIPE, create_programme, create_trainer_command, evaluate_wer};

#[test]
fn adaptation_learns_new_words_and_phrases_without_forgetting() {
    let sentences =
        ["set purple at b one now", "good evening", "goal", "back after the break", "lay red in d six please"];
    create_programme("presenter", &sentences.map(String::from), 8, 0.0);
    let output = create_trainer_command("fit grid --init grid --train presenter --hold-out 0 --epochs 6 --name anna --credit Anna --out adapted --threads 1")
        .output()
        .unwrap();
    let [report, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(report.contains(" 0.0% after (95% intervals: ") && !log.contains("not fitted"), "{report}{log}");

    let metadata = Model::open(CORPUS.join("adapted").to_str().unwrap()).unwrap().metadata;
    assert!(metadata.decoding.patient_evidence > Model::open("grid").unwrap().metadata.decoding.patient_evidence);
    let grammar = metadata.decoding.grammar;
    assert!(grammar[0].contains("white|purple ") && grammar[1..] == sentences[1..4], "{grammar:?}");
    let parent_hash = lipread::files::hash_contents(BundledModel::from_name("grid").unwrap().weights).unwrap();
    let parent = metadata.training.parent.unwrap();
    assert_eq!([metadata.name, parent.name, parent.hash], ["anna", "grid", &format!("{parent_hash:032x}")]);
    assert!(metadata.training.credit.contains("GRID") && metadata.training.credit.ends_with("; Anna"));

    let directory = TempDirectory::default();
    std::fs::copy(support::get_sample_path(), directory.join("a.mp4")).unwrap();
    directory.write("a.txt", SAMPLE_SENTENCES.join(" "));
    assert!(evaluate_wer("adapted", &directory.join("").display().to_string()) < 0.1);
}

#[test]
fn a_model_that_has_not_fitted_its_clips_gets_a_warning_with_advice() {
    std::fs::write(CORPUS.join("frozen.toml"), RECIPE.replace("learning_rate = 0.01", "learning_rate = 0")).unwrap();
    let fit = "fit frozen.toml --train train --hold-out 0 --epochs 1 --threads 1";
    run_successfully(&mut create_trainer_command(&format!("{fit} --out untrained")));
    let output = create_trainer_command(&format!("{fit} --init untrained --out unfitted")).output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{log}");
    assert_contains(&log, "has not fitted its training clips: its word error rate on them is");
    assert_contains(&log, "lower --keep");
}
