//! The subjects on which a sidecar may publish and subscribe.

use serde::Serialize;

use super::subjects::{self, ClientRole, JobKind};
use crate::domain::Name;

/// As a NATS user's claims have them.
#[derive(Serialize)]
pub struct Rights {
    #[serde(rename = "pub")]
    pub publish: Subjects,
    #[serde(rename = "sub")]
    pub subscribe: Subjects,
}

#[derive(Serialize)]
pub struct Subjects {
    pub allow: Vec<String>,
}

/// `_INBOX.>` is where workers wait to hear that a job is still wanted. `allow_responses` would not do
/// in its place: a worker could then name any subject, JetStream's too, and the sidecar would write there.
pub fn sidecar_rights(namespace: &Name, agent: &Name) -> Rights {
    let own_jobs = |kind: JobKind| kind.subject("*", format_args!("{namespace}.{agent}.*"));
    let publish = vec![
        own_jobs(JobKind::Review),
        own_jobs(JobKind::Model),
        subjects::keeper(namespace, agent),
        ClientRole::Worker.inbox() + ".>",
    ];
    let subscribe = vec![
        subjects::reply_prefix(namespace, agent) + ">",
        subjects::CONTROLS.into(),
        subjects::CONSOLES.into(),
    ];
    Rights { publish: Subjects { allow: publish }, subscribe: Subjects { allow: subscribe } }
}
