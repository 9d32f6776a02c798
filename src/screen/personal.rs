//! Personal data. A pattern finds what may be a number, and `verified` holds that to its length and checksum.
//!
//! A line of quoted JSON begins after `\n`, so that counts as the edge of a word.

use std::ops::Range;

use crate::config::BuiltInRule;

/// The user of a URL or of a Git remote is no address, and nor is a picture's scale.
pub(super) const EMAIL_ADDRESSES: &[&str] = &[r"(?x)
    ://[A-Za-z0-9._~%:!*+-]*@
  | (?:\\[nrt])? (?: git@ | [\p{Latin}0-9_-]+@[0-9]x\.(?:png|jpe?g|webp)
      | (?<found> [\p{Latin}0-9_] [\p{Latin}0-9._%+'-]* @ (?:[\p{Latin}0-9-]+\.)+ [A-Za-z]{2,} ) )"];

/// A run of digits with no prefix and no groups could be anything, so it passes. So do dates, fractions, and the
/// long runs of four digits in which accounts are written.
pub(super) const PHONE_NUMBERS: &[&str] = &[r"(?x) (?:^|[^A-Za-z0-9+./-]|\\[nrt]) (?:
    \+[0-9]{1,3}\.[0-9]{1,8}(?-u:\b)[^.0-9]
  | [0-9]{2}[./-][0-9]{2}[./-](?:19|20)[0-9]{2}(?-u:\b)
  | [1-9][0-9]{3} (?:\ [0-9]{4}){3,} (?-u:\b)
  | (?<found> \+[1-9] (?:[\ \x{A0}./()-]{0,2}[0-9]){8,14}
      | 00[1-9][0-9]{0,2} (?:[\ \x{A0}.-][0-9]{1,8}){2,5}
      | (?:1[\ .-])? (?: \([2-9][0-9]{2}\)\ ? | [2-9][0-9]{2}[\ .-] ) [2-9][0-9]{2} [\ .-] [0-9]{4}
      | \(?0[1-9][0-9]{0,3}\)? (?:[\ \x{A0}./-][0-9]{2,8}){1,4} ) (?:(?-u:\b)|x) )"];

/// Whole runs of groups, in which the numbers are then looked for. A long fraction is none.
pub(super) const CARD_NUMBERS: &[&str] = &[r"(?x) (?:^|[^A-Za-z0-9]|\\[nrt]) (?:
    [0-9]+\.[0-9]{7,} | (?<found> [0-9]{4,19} (?:[\ \x{A0}.-]{1,3}[0-9]{1,19})* ) (?-u:\b) )"];

pub(super) const IBANS: &[&str] = &[r"(?x) (?:^|[^A-Za-z0-9]|\\[nrt])
    (?<found> [A-Za-z]{2}[0-9]{2} [A-Za-z0-9]* (?:[\ \x{A0}-]{1,2}[A-Za-z0-9]+)* )"];

/// The longest IBAN, which is longer than any other number here.
const MAX_CHARACTERS: usize = 34;

/// What counts of the part of `text` that a rule's pattern found.
pub(super) fn verified(rule: BuiltInRule, text: &str, found: Range<usize>) -> Vec<Range<usize>> {
    match rule {
        BuiltInRule::CardNumbers => valid_runs(text, found, |first| first.len() >= 4, is_card_number),
        BuiltInRule::Ibans => valid_runs(text, found, begins_iban, is_iban),
        BuiltInRule::PhoneNumbers if text[found.clone()].bytes().filter(u8::is_ascii_digit).count() < 9 => {
            Vec::new()
        }
        _ => vec![found],
    }
}

/// Other groups may stand on either side of a number, as a card's expiry does, so each run of groups is tried.
fn valid_runs(
    text: &str,
    found: Range<usize>,
    may_begin: fn(&str) -> bool,
    is_valid: fn(&str) -> bool,
) -> Vec<Range<usize>> {
    let groups = text[found].split(|c: char| !c.is_ascii_alphanumeric()).filter(|group| !group.is_empty());
    let groups: Vec<_> = groups.filter_map(|group| text.substr_range(group)).map(Range::from).collect();
    let (mut valid, mut joined) = (Vec::<Range<usize>>::new(), String::new());
    for (index, first) in groups.iter().enumerate() {
        if valid.last().is_some_and(|last| last.end > first.start) || !may_begin(&text[first.clone()]) {
            continue;
        }
        joined.clear();
        let mut longest = None;
        for group in &groups[index..] {
            if joined.len() + group.len() > MAX_CHARACTERS {
                break;
            }
            joined.push_str(&text[group.clone()]);
            longest = is_valid(&joined).then_some(first.start..group.end).or(longest);
        }
        valid.extend(longest);
    }
    valid
}

/// By the lengths and first digits that the card networks issue, and Luhn's check digit.
fn is_card_number(digits: &str) -> bool {
    let has_issuer = matches!(
        (digits.as_bytes(), digits.len()),
        ([b'4' | b'6', ..], 16 | 19)
            | ([b'5', ..] | [b'2', b'2'..=b'7', ..] | [b'3', b'5', ..], 16)
            | ([b'3', b'4' | b'7', ..], 15)
            | ([b'3', b'0' | b'6' | b'8', ..], 14)
    );
    let weighed = |(place, digit): (usize, u8)| {
        let value = u32::from(digit - b'0') << (place % 2);
        value / 10 + value % 10
    };
    has_issuer && digits.bytes().rev().enumerate().map(weighed).sum::<u32>().is_multiple_of(10)
}

fn begins_iban(group: &str) -> bool {
    matches!(group.as_bytes(), [first, _, b'0'..=b'9', b'0'..=b'9', ..] if first.is_ascii_alphabetic())
}

fn is_iban(characters: &str) -> bool {
    const SHORTEST: usize = 15;
    characters.len() >= SHORTEST && characters.to_ascii_uppercase().parse::<iban::Iban>().is_ok()
}
