//! Selects the caption lines to display.

use lipread::caption::MAX_LINES;

/// The BBC's colours for simultaneous speakers.
const SPEAKER_COLOURS: [&str; 4] = ["#ffffff", "#ffff00", "#00ffff", "#00ff00"];

#[derive(Clone, Copy, Default, PartialEq, glib::Enum)]
#[enum_type(name = "GstSubtitleBurnMode")]
pub enum Mode {
    #[default]
    #[enum_value(name = "Words appear as they are spoken, and lines scroll up", nick = "roll-up")]
    RollUp,
    #[enum_value(name = "Each cue appears complete", nick = "pop-on")]
    PopOn,
}

/// One speaker's current cue.
#[derive(Clone, Debug, PartialEq)]
pub struct SpeakerCue {
    pub cue_id: u64,
    pub speaker: u32,
    pub markup: String,
}

#[derive(Default)]
pub struct DisplayState {
    /// Each speaker's current cue, and the cue that it replaced.
    cues: Vec<(SpeakerCue, Option<SpeakerCue>)>,
}

impl DisplayState {
    /// Returns the Pango markup for this frame's `cues`, which is empty if there are none.
    pub fn update_markup(&mut self, mut cues: Vec<SpeakerCue>, mode: Mode) -> String {
        cues.sort_by_key(|cue| cue.speaker);
        let mut previous_cues = std::mem::take(&mut self.cues);
        for cue in cues.into_iter().take(SPEAKER_COLOURS.len()) {
            let previous = previous_cues.extract_if(.., |(old, _)| old.speaker == cue.speaker).next();
            let replaced =
                previous.and_then(|(old, replaced)| if old.cue_id == cue.cue_id { replaced } else { Some(old) });
            self.cues.push((cue, replaced));
        }
        let should_roll_up = mode == Mode::RollUp && self.cues.len() == 1;
        let paragraphs = self.cues.iter().zip(SPEAKER_COLOURS).map(|((cue, replaced), colour)| {
            let has_free_line = should_roll_up && cue.markup.lines().count() < MAX_LINES;
            let rolled_line =
                replaced.as_ref().filter(|_| has_free_line).and_then(|replaced| replaced.markup.lines().last());
            // A line with part of a multi-line tag is invalid markup by itself, so it is not rolled up.
            let rolled_line = rolled_line
                .filter(|line| pango::parse_markup(line, '\0').is_ok())
                .map_or(String::new(), |line| format!("{line}\n"));
            format!("<span foreground=\"{colour}\">{rolled_line}{}</span>", cue.markup)
        });
        paragraphs.collect::<Vec<_>>().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update_and_get_text(display: &mut DisplayState, mode: Mode, cues: &[(u64, u32, &str)]) -> String {
        let cues = cues.iter().map(|&(cue_id, speaker, markup)| SpeakerCue { cue_id, speaker, markup: markup.into() });
        pango::parse_markup(&display.update_markup(cues.collect(), mode), '\0').unwrap().1.into()
    }

    #[test]
    fn roll_up_keeps_the_previous_line_until_the_display_clears() {
        let display = &mut DisplayState::default();
        assert_eq!(update_and_get_text(display, Mode::RollUp, &[(0, 0, "one\ntwo")]), "one\ntwo");
        assert_eq!(update_and_get_text(display, Mode::RollUp, &[(1, 0, "three")]), "two\nthree");
        assert_eq!(update_and_get_text(display, Mode::RollUp, &[(1, 0, "three\nfour")]), "three\nfour");
        assert_eq!(update_and_get_text(display, Mode::RollUp, &[]), "");
        assert_eq!(update_and_get_text(display, Mode::RollUp, &[(2, 0, "five")]), "five");
    }

    #[test]
    fn pop_on_replaces_the_cue_and_gives_each_speaker_a_line() {
        let display = &mut DisplayState::default();
        update_and_get_text(display, Mode::PopOn, &[(0, 0, "one")]);
        assert_eq!(update_and_get_text(display, Mode::PopOn, &[(1, 0, "two")]), "two");
        assert_eq!(update_and_get_text(display, Mode::PopOn, &[(2, 5, "three"), (1, 0, "two")]), "two\nthree");
    }
}
