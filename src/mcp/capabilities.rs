//! The client capabilities that Sluice declares in the agent's place.

use super::json::Object;
use super::{Era, Frame, Member, Method, meta};

#[derive(Clone, Copy, Debug)]
pub struct Declared {
    /// The `sampling` capability as JSON, or `None` to declare none.
    pub sampling: Option<&'static str>,
    /// Whether Sluice answers `roots/list`.
    pub roots: bool,
}

impl Declared {
    /// Puts these capabilities into an agent's request, and tells its era.
    pub fn apply(self, request: Frame) -> (Frame, Era) {
        if request.method() == Method::Initialize {
            let capabilities = Object::or_empty(request.member(Member::Capabilities));
            let edited =
                self.edit(&capabilities).map(|new| request.with_members(&[("capabilities", Some(&new))]));
            return (edited.unwrap_or(request), Era::Legacy);
        }
        let meta = request.meta();
        let era = era(&meta);
        // A request that lacks its capabilities is left for the server to reject.
        let edited = meta.object(meta::CAPABILITIES).and_then(|capabilities| self.edit(&capabilities));
        let edited = edited
            .map(|new| request.with_member(Member::Meta, &meta.with(&[(meta::CAPABILITIES, Some(&new))])));
        (edited.unwrap_or(request), era)
    }

    /// `None` when the agent's capabilities already say the same.
    fn edit(self, capabilities: &Object<'_>) -> Option<String> {
        let tasks = capabilities.object("tasks").and_then(|tasks| without_sampling_tasks(&tasks));
        let mut edits = Vec::new();
        if capabilities.get("sampling") != self.sampling {
            edits.push(("sampling", self.sampling));
        }
        if self.roots {
            edits.push(("roots", Some("{}")));
        }
        if tasks.is_some() {
            edits.push(("tasks", tasks.as_deref()));
        }
        (!edits.is_empty()).then(|| capabilities.with(&edits))
    }
}

/// A legacy agent may offer to run sampling as a task of its own, which Sluice does not do.
fn without_sampling_tasks(tasks: &Object<'_>) -> Option<String> {
    let requests = tasks.object("requests").filter(|requests| requests.get("sampling").is_some())?;
    Some(tasks.with(&[("requests", Some(&requests.with(&[("sampling", None)])))]))
}

/// The era of a request with this `_meta`.
pub fn era(meta: &Object<'_>) -> Era {
    if meta.get(meta::PROTOCOL_VERSION).is_some() { Era::Modern } else { Era::Legacy }
}

/// What an agent says that it can do.
#[derive(Clone, Copy, Debug, Default)]
pub struct AgentCapabilities {
    pub forms: bool,
    pub sampling: bool,
}

impl AgentCapabilities {
    /// From `initialize` or a modern request, as the agent sent it.
    pub fn of(request: &Frame) -> Self {
        let declared =
            Object::or_empty(request.meta().get(meta::CAPABILITIES).or(request.member(Member::Capabilities)));
        // An empty capability means forms.
        let has_forms = |modes: Object<'_>| modes.get("form").is_some() || modes.get("url").is_none();
        Self {
            forms: declared.object("elicitation").is_some_and(has_forms),
            sampling: declared.object("sampling").is_some(),
        }
    }
}
