//! Images and audio. A file's size says little of its cost, so only formats with a known ceiling pass.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

/// Providers scale an image down, and then the dearest count, gpt-4o-mini's, is 48,169.
pub(super) const IMAGE_TOKENS: u64 = 50_000;
/// Twice Gemini's rate.
const TOKENS_PER_SECOND: u64 = 64;
/// Some encoders pad a clip to 30 s.
const PADDING_SECONDS: u64 = 30;
/// 8 kbit/s, the lowest that the format has.
const MP3_BYTES_PER_SECOND: u64 = 1000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Media {
    /// In base64.
    pub data: String,
    pub mime_type: String,
}

impl Media {
    /// What the bytes are, whatever `mime_type` says, if they are an image that providers take.
    pub fn image_type(&self) -> Option<&'static str> {
        match self.file()?.as_slice() {
            [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
            [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
            [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
            file => riff_chunks(file, b"WEBP").map(|_| "image/webp"),
        }
    }

    pub fn audio_type(&self) -> Option<&'static str> {
        audio_format(&self.file()?).map(|(mime_type, _)| mime_type)
    }

    pub(super) fn worst_audio_tokens(&self) -> u64 {
        let file = self.file().unwrap_or_default();
        let bytes_per_second = audio_format(&file).map_or(1, |(_, rate)| rate);
        (file.len() as u64 / bytes_per_second + PADDING_SECONDS) * TOKENS_PER_SECOND
    }

    fn file(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&self.data).ok()
    }
}

/// The type, and the fewest bytes that a second takes. FLAC and Opus have no such floor.
fn audio_format(file: &[u8]) -> Option<(&'static str, u64)> {
    match riff_chunks(file, b"WAVE") {
        Some(chunks) => wav_rate(chunks).map(|rate| ("audio/wav", rate)),
        None => is_mp3(file).then_some(("audio/mp3", MP3_BYTES_PER_SECOND)),
    }
}

fn riff_chunks<'a>(file: &'a [u8], form: &[u8]) -> Option<&'a [u8]> {
    file.strip_prefix(b"RIFF")?.get(4..)?.strip_prefix(form)
}

fn wav_rate(mut chunks: &[u8]) -> Option<u64> {
    const PCM: u64 = 1;
    const FLOAT: u64 = 3;
    const EXTENSIBLE: u64 = 0xfffe;
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, byte| sum << 8 | u64::from(*byte));
    while !chunks.starts_with(b"fmt ") {
        let size = number(chunks.get(4..8)?).next_multiple_of(2);
        chunks = chunks.get(usize::try_from(8 + size).ok()?..)?;
    }
    let field = |at: usize, size: usize| chunks.get(8 + at..8 + at + size).map(number);
    let coding = if field(0, 2)? == EXTENSIBLE { field(24, 2)? } else { field(0, 2)? };
    let (channels, samples, bits) = (field(2, 2)?, field(4, 4)?, field(14, 2)?);
    Some(channels * samples * (bits / 8)).filter(|rate| *rate > 0 && matches!(coding, PCM | FLOAT))
}

fn is_mp3(file: &[u8]) -> bool {
    let tag = match file {
        [b'I', b'D', b'3', _, _, _, a, b, c, d, ..] => {
            10 + [a, b, c, d].into_iter().fold(0, |size, byte| size << 7 | usize::from(byte & 0x7f))
        }
        _ => 0,
    };
    // A frame's sync bits, and layer III.
    matches!(file.get(tag..), Some([0xff, second, ..]) if second & 0xe6 == 0xe2)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn media(parts: &[&[u8]]) -> Media {
        Media { data: BASE64_STANDARD.encode(parts.concat()), mime_type: String::new() }
    }

    /// 32,000 bytes of 16-bit mono, after a chunk of odd size.
    fn wav(coding: u8, samples: u32) -> Media {
        let head = b"RIFF\0\0\0\0WAVEJUNK\x01\0\0\0\0\0fmt \x10\0\0\0";
        media(&[head, &[coding, 0, 1, 0], &samples.to_le_bytes(), &[0, 0, 0, 0, 2, 0, 16, 0], &[0; 32_000]])
    }

    #[test]
    fn audio_is_counted_by_the_longest_that_it_can_last() {
        let seconds = |media: Media| media.worst_audio_tokens() / TOKENS_PER_SECOND - PADDING_SECONDS;
        assert_eq!(seconds(wav(1, 16_000)), 1);
        assert_eq!(seconds(wav(1, 100)), 160);
        assert_eq!(seconds(media(&[b"ID3\x04\0\0\0\0\0\x02..\xff\xfb", &[0; 32_000]])), 32);
    }

    #[test]
    fn audio_with_no_known_length_has_no_type() {
        let cut_short = media(&[b"RIFF\0\0\0\0WAVEJUNK\xff\xff\xff\xff"]);
        for media in [wav(0x55, 16_000), wav(1, 0), media(&[b"ID3\x04\0\0\0\0\0\0fLaC"]), cut_short] {
            assert_eq!(media.audio_type(), None);
        }
    }
}
