//! The subjects on which a sidecar may publish and subscribe.

use serde::Serialize;

use super::subjects::{self, ClientRole};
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

/// A sidecar speaks to keepers alone. It can neither offer a job nor hear a worker's reply.
pub fn sidecar_rights(namespace: &Name, agent: &Name) -> Rights {
    let publish = vec![
        subjects::keeper(namespace, agent),
        subjects::run("*", "*", format_args!("{namespace}.{agent}.*")),
    ];
    let subscribe =
        vec![ClientRole::Sidecar(namespace.clone(), agent.clone()).inbox() + ".>", subjects::CONTROLS.into()];
    Rights { publish: Subjects { allow: publish }, subscribe: Subjects { allow: subscribe } }
}
