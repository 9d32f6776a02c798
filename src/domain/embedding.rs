//! A request for embeddings, and the vectors that answer it.

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// What a model gives, and what a request asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ModelKind {
    #[default]
    Completion,
    Embedding,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Embedding {
    /// As the server named it. No other model may answer, since vectors do not mix.
    pub model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dimensions: Option<u32>,
    /// Only Gemini's models have this and `title`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
}

impl Embedding {
    /// In one request, as at OpenAI.
    pub const MAX_TEXTS: usize = 2048;
    /// In one job or message. Gemini takes no more, and their vectors fit in a NATS message of 8 MB.
    pub const BATCH: usize = 100;
    pub const MAX_DIMENSIONS: usize = 8192;
    /// The memory that is set aside for each text's vector.
    pub const VECTOR_BYTES: usize = Self::MAX_DIMENSIONS * size_of::<f32>();
}

/// Written as little-endian floats in base64, as OpenAI does. It is read from that or from a list of numbers.
#[derive(Clone, Default, PartialEq)]
pub struct Vector(pub Vec<f32>);

impl Serialize for Vector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes: Vec<_> = self.0.iter().map(|number| number.to_le_bytes()).collect();
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes.as_flattened()))
    }
}

impl<'de> Deserialize<'de> for Vector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Vector {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of numbers, or floats in base64")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        match BASE64_STANDARD.decode(text).map_err(E::custom)?.as_chunks() {
            (numbers, []) => Ok(Self(numbers.iter().copied().map(f32::from_le_bytes).collect())),
            _ => Err(E::custom("the last float is cut short")),
        }
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, numbers: A) -> Result<Self, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(numbers)).map(Self)
    }
}
