use serde::Serialize;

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
    let own = format!("{namespace}.{agent}");
    let publish = vec![
        format!("sluice.review.*.{own}.*"),
        format!("sluice.model.*.{own}.*"),
        format!("sluice.keeper.{own}"),
        "_INBOX.>".into(),
    ];
    let subscribe = vec![format!("sluice.reply.{own}.>"), "sluice.controls".into(), "sluice.consoles".into()];
    Rights { publish: Subjects { allow: publish }, subscribe: Subjects { allow: subscribe } }
}
