//! A prompt's messages as turns whose roles alternate, and whose tool calls any provider can pair.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::dialect::{Dialect, Feature};
use super::seal::Seal;
use super::tool_call::{Call, wire_id};
use crate::domain::{Block, Content, Media, Prompt, Role};

pub(super) const BETWEEN_MESSAGES: &str = "\n\n";
/// In place of a turn or a result that has nothing, which providers refuse.
pub(super) const EMPTY: &str = "(empty)";

/// Sent in this order.
#[derive(Default)]
pub struct Turn<'a> {
    pub role: Role,
    pub results: Vec<ToolOutput>,
    /// With the media of `results`, which few providers take inside one.
    pub parts: Vec<Part<'a>>,
    pub calls: Vec<Call>,
}

pub enum Part<'a> {
    Text(String),
    Image(&'a Media),
    Audio(&'a Media),
}

/// What a tool gave for a call.
pub struct ToolOutput {
    pub id: String,
    pub name: String,
    pub text: String,
    pub is_error: bool,
}

pub(super) fn turns<'a>(
    prompt: &'a Prompt,
    model: &str,
    seal: &Seal,
    dialect: &Dialect,
    takes_id: fn(&str) -> bool,
) -> Vec<Turn<'a>> {
    let (mut turns, mut ids, mut previous) = (Vec::<Turn<'a>>::new(), HashSet::new(), None::<&Content>);
    for run in prompt.messages.chunk_by(|one, next| one.role == next.role) {
        let mut turn = Turn::default();
        for message in run {
            turn.role = message.role;
            if let Some((earlier, asked)) = turns.last().zip(previous.replace(&message.content)) {
                turn.add_results(&message.content, asked, &earlier.calls);
            }
            turn.add_parts(&message.content);
            turn.calls.extend(message.content.tool_uses().map(|call| Call::from_server(call, model, seal)));
        }
        for call in &mut turn.calls {
            // Another model's id may not suit this one, and some models number each turn's calls from 0.
            if call.id.is_empty()
                || !dialect.takes(Feature::OwnCallIds)
                || !takes_id(&call.id)
                || ids.contains(&call.id)
            {
                call.id = (ids.len()..).map(wire_id).find(|id| !ids.contains(id)).unwrap_or_default();
            }
            ids.insert(call.id.clone());
            if !dialect.takes(Feature::Replay) {
                (call.state, call.thinking) = Default::default();
            }
        }
        turn.parts.retain(|part| !matches!(part, Part::Text(text) if text.trim().is_empty()));
        if turn.parts.is_empty() && turn.results.is_empty() && turn.calls.is_empty() {
            turn.parts.push(Part::Text(EMPTY.into()));
        }
        turns.push(turn);
    }
    turns
}

impl<'a> Turn<'a> {
    pub(super) fn of_user(text: &str) -> Self {
        Self { role: Role::User, parts: vec![Part::Text(text.into())], ..Self::default() }
    }

    /// In the order of their calls, by which some providers pair them. `sent` are those of `asked`.
    fn add_results(&mut self, content: &'a Content, asked: &Content, sent: &[Call]) {
        let results: HashMap<_, _> =
            content.tool_results().map(|result| (&result.tool_use_id, result)).collect();
        for (call, sent) in asked.tool_uses().zip(sent) {
            let Some(result) = results.get(&call.id) else { continue };
            let text =
                Some(result.text()).filter(|text| !text.trim().is_empty()).unwrap_or_else(|| EMPTY.into());
            let (id, name) = (sent.id.clone(), sent.name.clone());
            self.results.push(ToolOutput { id, name, text, is_error: result.is_error == Some(true) });
            result.content.iter().for_each(|block| self.add_media(block));
        }
    }

    fn add_parts(&mut self, content: &'a Content) {
        for (index, block) in content.0.iter().enumerate() {
            match (block, self.parts.last_mut()) {
                (Block::Text { text }, _) if text.is_empty() => {}
                (Block::Text { text }, Some(Part::Text(earlier))) => {
                    earlier.extend([if index == 0 { BETWEEN_MESSAGES } else { "\n" }, text]);
                }
                (Block::Text { text }, _) => self.parts.push(Part::Text(text.clone())),
                (other, _) => self.add_media(other),
            }
        }
    }

    fn add_media(&mut self, block: &'a Block) {
        match block {
            Block::Image(image) => self.parts.push(Part::Image(image)),
            Block::Audio(audio) => self.parts.push(Part::Audio(audio)),
            _ => {}
        }
    }

    /// For formats in which each result is a message: whether another must follow them.
    pub fn has_message(&self) -> bool {
        self.results.is_empty() || !self.parts.is_empty()
    }

    pub fn text(&self) -> String {
        let texts = self
            .parts
            .iter()
            .filter_map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None });
        texts.collect::<Vec<_>>().join("\n")
    }

    /// The members that held the thinking before its calls.
    pub fn thinking(&self) -> impl Iterator<Item = (String, Value)> {
        self.calls.iter().flat_map(|call| call.thinking.clone())
    }
}

impl ToolOutput {
    /// For formats that have no other way to say that a tool failed.
    pub fn flagged_text(&self) -> String {
        [if self.is_error { "Error: " } else { "" }, &self.text].concat()
    }
}
