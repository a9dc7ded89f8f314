//! Serialises SRT and WebVTT, escaping text that would be parsed as markup.

use std::time::Duration;

use super::Subtitle;

/// Returns the contents of an SRT file.
pub fn to_srt(subtitles: &[Subtitle]) -> String {
    let format_cue = |(subtitle, number): (&Subtitle, usize)| {
        // SRT has no escapes, so an invisible word joiner breaks up what would be a tag or an arrow.
        let text = subtitle.text.replace('<', "<\u{2060}").replace('{', "{\u{2060}").replace("->", "-\u{2060}>");
        format!("{number}\n{}\n{text}\n\n", format_timing_line(subtitle, ','))
    };
    subtitles.iter().zip(1..).map(format_cue).collect()
}

/// Returns the contents of a WebVTT file.
pub fn to_webvtt(subtitles: &[Subtitle]) -> String {
    let format_cue = |subtitle: &Subtitle| {
        format!("{}\n{}\n\n", format_timing_line(subtitle, '.'), html_escape::encode_text(&subtitle.text))
    };
    std::iter::once("WEBVTT\n\n".to_owned()).chain(subtitles.iter().map(format_cue)).collect()
}

fn format_timing_line(subtitle: &Subtitle, decimal_separator: char) -> String {
    let format_timestamp = |time: Duration| {
        let seconds = time.as_secs();
        format!(
            "{:02}:{:02}:{:02}{decimal_separator}{:03}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60,
            time.subsec_millis()
        )
    };
    format!("{} --> {}", format_timestamp(subtitle.time.start), format_timestamp(subtitle.time.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_characters_are_escaped() {
        let cue = [Subtitle { time: Duration::ZERO..Duration::from_millis(3_723_004), text: "<b>r&d --> {x}".into() }];
        assert_eq!(to_webvtt(&cue), "WEBVTT\n\n00:00:00.000 --> 01:02:03.004\n&lt;b&gt;r&amp;d --&gt; {x}\n\n");
        assert!(["<b", "d -->", "{x"].iter().all(|markup| !to_srt(&cue).contains(markup)));
    }
}
