//! Extracts timed speech from an SRT or WebVTT file.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use once_cell::sync::Lazy;
use regex::{Captures, Regex};
use subtitler::model::SubtitleFormat;

use super::Subtitle;
use crate::files;

/// Cues less than this apart are contiguous, and a cue shorter than this only scrolls the display.
const ROLL_UP_TOLERANCE: Duration = Duration::from_millis(100);

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Returns the cues that contain speech, sorted by start time, without markup, sound descriptions or speaker labels.
pub fn read_speech_cues(path: &Path) -> Result<Vec<Subtitle>> {
    let mut cues = parse_cues(&files::read_text(path)?).with_context(|| format!("cannot read {}", path.display()))?;
    cues.sort_by_key(|cue| cue.time.start);
    let is_mixed_case = cues.iter().filter(|cue| cue.text.chars().any(char::is_lowercase)).count() * 2 > cues.len();
    let (mut speech_cues, mut previous_lines, mut previous_end) = (Vec::new(), Vec::new(), Duration::ZERO);
    for Subtitle { time, text } in cues {
        let lines = extract_speech_lines(&text, is_mixed_case);
        // Roll-up subtitles repeat the previous lines above the new one.
        let max_repeat_count = lines.len().saturating_sub(usize::from(time.end - time.start >= ROLL_UP_TOLERANCE));
        let repeat_count = (0..=max_repeat_count).rev().find(|&count| previous_lines.ends_with(&lines[..count]));
        let new_lines = &lines[repeat_count.filter(|_| time.start < previous_end + ROLL_UP_TOLERANCE).unwrap_or(0)..];
        if !new_lines.is_empty() {
            speech_cues.push(Subtitle { time: time.clone(), text: new_lines.join("\n") });
        }
        (previous_lines, previous_end) = (lines, time.end);
    }
    Ok(speech_cues)
}

fn parse_cues(text: &str) -> Result<Vec<Subtitle>> {
    static TIMING: Lazy<Regex> = Lazy::new(|| {
        compile_regex(r"(?m)^(?:\d+\n)?([\d:]+)(?:[.,](\d*))? ?[-–—]+ ?> ?([\d:]+)(?:[.,](\d*))?(?:\s.*)??\n+")
    });
    static TIMING_CANDIDATE: Lazy<Regex> =
        Lazy::new(|| compile_regex(r"(?m)^\d+:\d+[:.,]\d+.*\d:\d+[:.,]\d.*|.*-->.*"));
    // `subtitler` accepts only one layout, so the text is normalised. In SRT, blank lines are redundant.
    let is_webvtt = text.trim_start().get(..6).is_some_and(|start| start.eq_ignore_ascii_case("WEBVTT"));
    let lines = text.replace("\r\n", "\n");
    let lines = lines.split(['\n', '\r']).map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let lines: String = lines.filter(|line| is_webvtt || !line.is_empty()).map(|line| line + "\n").collect();
    if let Some(line) = TIMING_CANDIDATE.find(&TIMING.replace_all(&lines, "\n")) {
        bail!("\"{}\" is not a timing line such as \"00:00:01,000 --> 00:00:02,500\"", line.as_str());
    }
    let normalised = TIMING.replace_all(&lines, |captures: &Captures| {
        let format_timestamp = |group: usize| {
            format!("{},{:0<3.3}", &captures[group], captures.get(group + 1).map_or("", |part| part.as_str()))
        };
        format!("\n{} --> {}\n", format_timestamp(1), format_timestamp(3))
    });
    // After its header, WebVTT parses as SRT, because notes and identifiers are outside the cues.
    let first_cue_offset = normalised.find("-->").and_then(|arrow| normalised[..arrow].rfind('\n'));
    ensure!(first_cue_offset.is_some() || is_webvtt || normalised.is_empty(), "the file is neither SRT nor WebVTT");
    let file = subtitler::srt::parse_content(&normalised[first_cue_offset.unwrap_or(normalised.len())..])?;
    let convert_cue = |cue: &subtitler::model::Subtitle| {
        ensure!(cue.start <= cue.end, "the cue \"{}\" ends before it starts", cue.text);
        Ok(Subtitle { time: Duration::from_millis(cue.start)..Duration::from_millis(cue.end), text: cue.text.clone() })
    };
    file.subtitles().iter().map(convert_cue).collect()
}

/// If `is_mixed_case`, an upper-case line without punctuation is a sound description, and is removed.
fn extract_speech_lines(text: &str, is_mixed_case: bool) -> Vec<String> {
    static MARKUP: Lazy<Regex> = Lazy::new(|| {
        compile_regex(
            r"<rt>[^<]*|</?[A-Za-z0-9][^<>]*>|\{[^{}]*\}|[\u{200b}-\u{200f}\u{202a}-\u{202e}\u{2060}\u{feff}]",
        )
    });
    static LINE_BREAK: Lazy<Regex> = Lazy::new(|| compile_regex(r"(?i:<br ?/?>)|\\N"));
    static NON_SPEECH: Lazy<Regex> =
        Lazy::new(|| compile_regex(r"\[[^\]]*\]|\([^)]*\)|（[^）]*）|\*[^*]+\*|[♪♫][^♪♫]*[♪♫]?|(?m:^# .*)"));
    static SPEAKER_LABEL: Lazy<Regex> = Lazy::new(|| {
        compile_regex(
            r"(?:^|[>\s]>|\s-)[-–—>\s]*(?:\p{Lu}[\w.'’-]*(?: [\p{Lu}\d#][\w.'’-]*){0,2} *:(?:\s|$)|\p{Han}{1,4}：)",
        )
    });
    static ALL_CAPS: Lazy<Regex> = Lazy::new(|| compile_regex(r"^[\p{Lu} ]{5,}$"));
    let text = LINE_BREAK.replace_all(text, "\n");
    let text = MARKUP.replace_all(&text, "");
    let text = html_escape::decode_html_entities(&text);
    let text = NON_SPEECH.replace_all(&text, " ");
    let lines = text.lines().map(|line| SPEAKER_LABEL.replace_all(line.trim(), " ").trim().to_owned());
    lines
        .filter(|line| line.chars().any(char::is_alphanumeric) && !(is_mixed_case && ALL_CAPS.is_match(line)))
        .collect()
}
