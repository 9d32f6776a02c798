//! Personal data. A number counts only if its checksum is right.

use std::ops::Range;

use crate::config::BuiltInRule;

/// A line of quoted JSON begins after `\n`. The user of a URL and a picture's scale are no address.
pub(super) const EMAIL_ADDRESSES: &[&str] = &[r"(?x)
    ://[^\s/@]*@ | @[0-9]x\.(?:png|jpe?g|webp)
  | (?:\\[nrt])? (?: [\p{Latin}0-9_-]+@[0-9]x\.(?:png|jpe?g|webp)
      | (?<found> [\p{Latin}0-9_] [\p{Latin}0-9._%+'-]* @ (?:[\p{Latin}0-9-]+\.)+ [A-Za-z]{2,} ) )"];

/// A run of digits with no plus sign and no groups could be anything, so it passes.
pub(super) const PHONE_NUMBERS: &[&str] = &[
    r"(?x) (?:^|[^A-Za-z0-9+]|\\[nrt]) (?<found> \+[1-9] (?:[\ \x{A0}.()-]{0,2}[0-9]){7,14} ) (?-u:\b)",
    r"(?x) (?:^|[^A-Za-z0-9+.-]|\\[nrt]) (?<found>
        (?:1[\ .-])? (?: \([2-9][0-9]{2}\)\ ? | [2-9][0-9]{2}[\ .-] ) [2-9][0-9]{2} [\ .-] [0-9]{4}
      | \(?0[1-9][0-9]{1,3}\)? [\ /-] (?: [0-9]{3,4}[\ -][0-9]{3,4} | [0-9]{6,8} )
      | 0[1-9] (?:[\ .][0-9]{2}){4} ) (?-u:\b)",
];

/// Whole runs of groups, in which `verified` looks for the numbers. A decimal fraction is none.
pub(super) const CARD_NUMBERS: &[&str] = &[r"(?x)
    [0-9]\.[0-9]+ | (?:(?-u:\b)|\\[nrt]) (?<found> [0-9]{4,19} (?:[\ \x{A0}-][0-9]{1,19})* ) (?-u:\b)"];

pub(super) const IBANS: &[&str] = &[r"(?x)
    (?:(?-u:\b)|\\[nrt]) (?<found> [A-Za-z]{2}[0-9]{2} [A-Za-z0-9]* (?:[\ \x{A0}][A-Za-z0-9]+)* )"];

/// The longest IBAN, which is longer than any card's number.
const MAX_CHARACTERS: usize = 34;

/// What counts of the part of `text` that a rule's pattern found.
pub(super) fn verified(rule: BuiltInRule, text: &str, found: Range<usize>) -> Vec<Range<usize>> {
    match rule {
        BuiltInRule::CardNumbers => valid_runs(text, found, is_card_number),
        BuiltInRule::Ibans => valid_runs(text, found, is_iban),
        _ => vec![found],
    }
}

/// Other groups may stand on either side of a number, as a card's expiry does, so each run of groups is tried.
fn valid_runs(text: &str, found: Range<usize>, is_valid: fn(&str) -> bool) -> Vec<Range<usize>> {
    let groups = text[found].split(|c: char| !c.is_ascii_alphanumeric());
    let groups: Vec<_> = groups.filter_map(|group| text.substr_range(group)).map(Range::from).collect();
    let (mut valid, mut joined) = (Vec::<Range<usize>>::new(), String::new());
    for (index, first) in groups.iter().enumerate() {
        if valid.last().is_some_and(|last| last.end > first.start) {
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
            // Only the last group of a number is short.
            if group.len() < 4 {
                break;
            }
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

fn is_iban(characters: &str) -> bool {
    const SHORTEST: usize = 15;
    let has_check_digits = characters.as_bytes().get(2).is_some_and(u8::is_ascii_digit);
    characters.len() >= SHORTEST
        && has_check_digits
        && characters.to_ascii_uppercase().parse::<iban::Iban>().is_ok()
}
