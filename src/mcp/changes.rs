//! Which change notifications a modern client wants: the `notifications` of `subscriptions/listen`.

use std::collections::BTreeSet;

use super::json::{self, Object};
use super::{Frame, Member};

/// Each list's key in the filter, and its name in capabilities and notifications.
const LISTS: [(&str, &str); 3] =
    [("toolsListChanged", "tools"), ("promptsListChanged", "prompts"), ("resourcesListChanged", "resources")];
const RESOURCES: &str = "resourceSubscriptions";
const UPDATED: &str = "notifications/resources/updated";
pub const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";

#[derive(Clone, Default)]
pub struct Changes {
    /// In the order of `LISTS`.
    lists: [bool; 3],
    pub uris: BTreeSet<String>,
}

impl Changes {
    /// Of every list, and of these resources.
    pub fn all(uris: BTreeSet<String>) -> Self {
        Self { lists: [true; 3], uris }
    }

    /// `None` if the request has no filter, or one that cannot be read.
    pub fn of(listen: &Frame) -> Option<Self> {
        let filter = Object::parse(listen.body()?)?.object("notifications")?;
        let uris: Option<BTreeSet<String>> =
            serde_json::from_str(filter.get(RESOURCES).unwrap_or("null")).ok()?;
        Some(Self {
            lists: LISTS.map(|(key, _)| filter.get(key) == Some("true")),
            uris: uris.unwrap_or_default(),
        })
    }

    /// Those that a server with these capabilities reports.
    pub fn offered_by(mut self, capabilities: &Object<'_>) -> Self {
        let offers =
            |list, feature| capabilities.object(list).is_some_and(|list| list.get(feature) == Some("true"));
        for (is_wanted, (_, list)) in self.lists.iter_mut().zip(LISTS) {
            *is_wanted &= offers(list, "listChanged");
        }
        if !offers("resources", "subscribe") {
            self.uris.clear();
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.lists == [false; 3] && self.uris.is_empty()
    }

    pub fn is_change(notification: &Frame) -> bool {
        notification.method_name().is_some_and(|method| method == UPDATED || list_of(&method).is_some())
    }

    /// A server may report a part of the resource that was subscribed to.
    pub fn include(&self, notification: &Frame) -> bool {
        match notification.method_name().as_deref() {
            Some(UPDATED) => notification
                .string(Member::Uri)
                .is_some_and(|changed| self.uris.iter().any(|uri| changed.starts_with(uri))),
            method => method.and_then(list_of).is_some_and(|list| self.lists[list]),
        }
    }

    pub fn to_json(&self) -> String {
        let lists = LISTS.iter().zip(self.lists).filter(|(_, is_wanted)| *is_wanted);
        let uris = (!self.uris.is_empty()).then(|| (RESOURCES, serde_json::json!(self.uris).to_string()));
        json::object(lists.map(|((key, _), _)| (*key, "true".to_owned())).chain(uris))
    }
}

fn list_of(method: &str) -> Option<usize> {
    let name = method.strip_circumfix("notifications/", "/list_changed")?;
    LISTS.iter().position(|(_, list)| *list == name)
}
