//! Which requests a control, a budget's share or a report is about.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{NO_USER, Name, Who};

/// Some agents' use of some servers. What is left out matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<Name>,
    /// The end user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

impl Scope {
    /// One agent's use of any server.
    pub fn of_agent(namespace: &Name, agent: &Name) -> Self {
        Self { namespace: Some(namespace.clone()), agent: Some(agent.clone()), ..Self::default() }
    }

    /// Narrowed to an agent as reports print it: `triage`, `support/triage` or `support/*`.
    pub fn with_agent(self, text: &str) -> Result<Self, String> {
        let (namespace, agent) = text.trim().split_once('/').unwrap_or(("*", text.trim()));
        let part = |text: &str| (text != "*").then(|| text.parse::<Name>()).transpose();
        match (part(namespace)?, &self.namespace) {
            (Some(named), Some(given)) if named != *given => {
                Err(format!("agent `{text}` is not in namespace `{given}`"))
            }
            (named, _) => Ok(Self { namespace: named.or(self.namespace), agent: part(agent)?, ..self }),
        }
    }

    /// Whether it covers all of `who`'s requests, whichever user they are for.
    pub fn covers(&self, who: &Who) -> bool {
        self.covers_any(who, &[])
    }

    /// Whether it covers a request of `who` that may be for any of `users`.
    pub fn covers_any(&self, who: &Who, users: &[&str]) -> bool {
        let parts =
            [(&self.namespace, &who.namespace), (&self.agent, &who.agent), (&self.server, &who.server)];
        parts.iter().all(|(own, name)| own.as_ref().is_none_or(|own| own == *name))
            && self.user.as_deref().is_none_or(|own| users.contains(&own))
    }

    /// Whether some request could be in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        fn agree<T: PartialEq>(own: &Option<T>, other: &Option<T>) -> bool {
            own.is_none() || other.is_none() || own == other
        }
        agree(&self.namespace, &other.namespace)
            && agree(&self.agent, &other.agent)
            && agree(&self.server, &other.server)
            && agree(&self.user, &other.user)
    }

    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }

    pub fn without_user(&self) -> Self {
        Self { user: None, ..self.clone() }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("namespace", &self.namespace), ("agent", &self.agent), ("server", &self.server)];
        let parts = parts.iter().filter_map(|(kind, name)| Some(format!("{kind} {}", name.as_ref()?)));
        let user = |user| if user == NO_USER { "calls with no user".into() } else { format!("user {user}") };
        let parts: Vec<_> = parts.chain(self.user.as_deref().map(user)).collect();
        f.pad(&if parts.is_empty() { "everything".into() } else { parts.join(", ") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_read_as_reports_print_it() {
        let read = |text| Scope::default().with_agent(text).map(|scope| scope.to_string());
        assert_eq!(read("triage").unwrap(), "agent triage");
        assert_eq!(read("support/triage").unwrap(), "namespace support, agent triage");
        assert_eq!(read("support/*").unwrap(), "namespace support");
        assert!(["", "support/", "a/b/c"].into_iter().all(|text| read(text).is_err()));
        assert!(Scope::default().with_agent("sales/*").unwrap().with_agent("support/triage").is_err());
    }
}
