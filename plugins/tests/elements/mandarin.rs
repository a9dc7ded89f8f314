//! Lip-Face-Surrounding with the thesis's 4,469 Chinese characters, from training to burn-in.

use presenter::SyntheticClip;
use support::TempDirectory;
use support::commands::{create_command, create_launch_command, get_build_directory, run_successfully};

use crate::*;

const VOCABULARY_SIZE: u32 = 4469;
/// The syllable that the synthetic presenter articulates for each character.
const SYLLABLES: [(&str, &str); 4] = [("我", "wo"), ("们", "men"), ("大", "dal"), ("家", "jia")];

/// Writes the clip, its alignment, and its transcript in standard orthography, without spaces.
fn write_clip(directory: &TempDirectory, name: &str, sentence: &str, seed: u64) {
    let romanised =
        SYLLABLES.iter().fold(sentence.to_owned(), |text, (han, latin)| text.replace(han, &format!("{latin} ")));
    let mut clip = SyntheticClip::new(&[romanised.trim()], seed);
    clip.speech.words.iter_mut().zip(sentence.chars()).for_each(|(word, character)| word.text = character.into());
    clip.save(&directory.join(&format!("{name}.mp4"))).unwrap();
    directory.write(&format!("{name}.txt"), format!("{sentence}。"));
}

fn run_trainer(directory: &TempDirectory, arguments: &str) -> String {
    let mut program = create_command(get_build_directory().join("lipread-train"));
    run_successfully(
        program.current_dir(directory.join("")).env("XDG_CACHE_HOME", directory.join("")).args(arguments.split(' ')),
    )
}

#[test]
fn a_mandarin_model_trains_decodes_scores_and_renders() {
    let directory = TempDirectory::default();
    ["train", "val"].into_iter().for_each(|split| std::fs::create_dir(directory.join(split)).unwrap());
    for (seed, sentence) in
        (1..).zip(["我们大家我大", "大家们我家们", "家我大们家大", "们家我们大我", "大我家大们我", "我家们大家我"])
    {
        write_clip(&directory, &format!("train/{seed}"), sentence, seed);
    }
    write_clip(&directory, "val/new", "我们大家", 1);
    let filler_characters = ('\u{7000}'..).take(VOCABULARY_SIZE as usize - SYLLABLES.len()).map(String::from);
    let vocabulary: Vec<_> = SYLLABLES.iter().map(|(han, _)| han.to_string()).chain(filler_characters).collect();
    let recipe = format!(
        "name = 'mandarin'\nframe_rate = 25\nunits = 'characters'\n\
         crops = [{{ region = 'lip', size = 24 }}, {{ region = 'face', size = 48 }}]\n\
         architecture = {{ kind = 'lfs', channels = [8, 16, 32], centring = 0.85 }}\n\
         decoding.grammar = ['{}']\n\
         training = {{ epochs = 50, batch = 2, row_frames = 48, learning_rate = 0.01, dropout = 0 }}\n\
         augment = {{ strength = 0.2, reversed = 0, babble = 0 }}",
        vocabulary.join("|")
    );
    directory.write("recipe.toml", recipe);
    run_trainer(&directory, "fit recipe.toml --train train --threads 1 --out model");
    assert!(run_trainer(&directory, "info model").contains("4469 characters"));

    // One of the five reference characters is not spoken in the clip.
    std::fs::remove_file(directory.join("val/new.align")).unwrap();
    directory.write("val/new.txt", "我们，大家好！");
    let report: serde_json::Value =
        serde_json::from_str(&run_trainer(&directory, "eval model val --json --transcripts")).unwrap();
    assert_eq!(report["transcripts"][0]["read"], "我们大家");
    assert_eq!(report["cer"], 0.2);

    let (video, model) = (directory.join("val/new.mp4"), directory.join("model"));
    let branch = format!("videoconvert ! lipcrop ! lipread model={} latency=7000", model.display());
    let srt = run_successfully(&mut create_launch_command(&video, &format!("{branch} ! srtenc ! fdsink")));
    assert_eq!(support::words::parse_srt_words(&srt), ["我们大家"]);

    let srt =
        run_successfully(&mut create_launch_command(&video, &format!("{branch} blocklist=大家，你 ! srtenc ! fdsink")));
    assert_eq!(support::words::parse_srt_words(&srt), ["我们"]);

    // The burnt-in caption must match the same text rendered from an SRT file, without missing glyphs.
    let render_middle_frame = |text_source: &str| {
        let burn_in_branch = "subtitleburn name=b mode=pop-on position=top ! videoconvert ! video/x-raw,format=GRAY8 ! fakesink name=video";
        let pipeline = create_pipeline(&format!("{} ! {text_source} {burn_in_branch}", describe_decoder(&video)));
        let frames = pipeline.collect_buffers("video.sink", crate::burn_in::copy_pixels);
        pipeline.run();
        let frames = frames.lock();
        frames[frames.len() / 2].clone()
    };
    let render_srt = |text: &str| {
        let file = directory.write("expected.srt", format!("1\n00:00:00,000 --> 00:00:09,000\n{text}\n\n"));
        render_middle_frame(&format!("videoconvert ! b.  filesrc location={} ! subparse ! b.text_sink", file.display()))
    };
    let actual = render_middle_frame(&format!("{branch} !"));
    assert!(actual == render_srt("我们大家") && actual != render_srt("我 们 大 家"));
    let layout = pango::Layout::new(&pango::prelude::FontMapExt::create_context(&pangocairo::FontMap::default()));
    layout.set_text(&vocabulary.concat());
    assert_eq!(layout.unknown_glyphs_count(), 0);
}
