//! YAML (and so JSON) as a tree that keeps lines, and scalars as they were written.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{NonFiniteFloatPolicy, Spanned};

pub(super) type Node = Spanned<Value>;

pub(super) enum Value {
    Null,
    Text(String),
    /// What YAML takes for a number or a boolean. Its text is taken from the source, because the
    /// argument `1.10` is not `1.1`, and the name `no` is not `false`.
    Plain,
    List(Vec<Node>),
    Map(Vec<(Spanned<String>, Node)>),
}

pub(super) fn parse(source: &str) -> Result<Node, serde_saphyr::Error> {
    // A snippet could show a key.
    let options = serde_saphyr::options! { with_snippet: false, non_finite_float_policy: NonFiniteFloatPolicy::PassThrough };
    serde_saphyr::from_str_with_options(source, options)
}

/// The parser's message, with the likely cause where that is hard to see.
pub(super) fn explain(error: &serde_saphyr::Error, source: &str) -> String {
    let line_where = |test: fn(&str) -> bool| source.lines().position(test).map(|index| index + 1);
    let at_fault = error.location().and_then(|at| source.lines().nth((at.line() as usize).checked_sub(1)?));
    let lacks_quotes = |line: &str| ["[@", " @", "[${", " ${", " *"].iter().any(|start| line.contains(start));
    if let Some(line) = line_where(|line| line.contains('\u{a0}')) {
        format!("{error}; line {line} has a no-break space, which YAML does not take for a space")
    } else if let Some(line) = line_where(|line| line.trim_start().starts_with("//")) {
        format!("{error}; the comment on line {line} must begin with `#`")
    } else if let Some(line) = line_where(|line| line.starts_with("```")) {
        format!("{error}; line {line} is Markdown's, and no part of the settings")
    } else if at_fault.is_some_and(lacks_quotes) {
        format!("{error}; put quotes round a value that has `${{` or begins with `@` or `*`")
    } else {
        error.to_string()
    }
}

/// The text of a scalar.
pub(super) fn text<'a>(node: &'a Node, source: &'a str) -> Option<&'a str> {
    match &node.value {
        Value::Text(text) => Some(text),
        Value::Plain => {
            let span = node.defined.span();
            source.get(span.byte_offset()? as usize..)?.get(..span.byte_len()? as usize)
        }
        _ => None,
    }
}

/// For a value that has no schema. As in YAML 1.2, `on` and `no` are text.
pub(super) fn to_json(node: &Node, source: &str) -> serde_json::Value {
    let written = text(node, source).unwrap_or_default();
    match &node.value {
        Value::Null => serde_json::Value::Null,
        Value::Text(text) => text.as_str().into(),
        Value::Plain => written
            .to_lowercase()
            .parse()
            .or(written.parse::<f64>().map(Into::into))
            .unwrap_or_else(|_| written.into()),
        Value::List(items) => items.iter().map(|item| to_json(item, source)).collect(),
        Value::Map(entries) => {
            entries.iter().map(|(key, item)| (key.value.clone(), to_json(item, source))).collect()
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! plain {
    ($($visit:ident($value:ty)),*) => {$(
        fn $visit<E: de::Error>(self, _: $value) -> Result<Value, E> {
            Ok(Value::Plain)
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    plain!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Map)
    }
}
