//! Which of the file's models a request's hints fit. A row has only the digests of its hints.

use foldhash::{HashMap, HashSet};

use crate::config::Config;
use crate::domain::{Name, PromptShape};
use crate::gate::shape::{exact_names, hintable_names};

pub(super) struct Hints(HashMap<Name, Digests>);

struct Digests {
    /// Of every part of the model's names.
    parts: HashSet<u32>,
    whole: Vec<u32>,
}

impl Hints {
    pub(super) fn new(config: &Config) -> Self {
        let of_model = |model: &Name| {
            let parts = hintable_names(config, model).flat_map(|name| parts(&name)).collect();
            (
                model.clone(),
                Digests { parts, whole: exact_names(config, model).map(PromptShape::digest).collect() },
            )
        };
        Self(config.models.keys().map(of_model).collect())
    }

    pub(super) fn apply(&self, shape: &mut PromptShape, models: &[Name]) {
        let place = |Digests { parts, whole }: &Digests| match shape.embedding {
            true => whole.iter().position(|name| shape.hints.contains(name)),
            false => shape.hints.iter().position(|hint| parts.contains(hint)),
        };
        let hinted = models.iter().filter_map(|model| Some((model.clone(), place(self.0.get(model)?)?)));
        shape.hinted.extend(hinted.collect::<Vec<_>>());
    }
}

fn parts(name: &str) -> Vec<u32> {
    let edges: Vec<_> = (0..=name.len()).filter(|at| name.is_char_boundary(*at)).collect();
    let ranges =
        edges.iter().enumerate().flat_map(|(index, start)| edges[index + 1..].iter().map(|end| *start..*end));
    ranges.map(|range| PromptShape::digest(&name[range])).collect()
}
