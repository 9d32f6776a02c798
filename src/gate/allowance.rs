//! How much an agent's sidecars can make the keeper store without paying for a model call.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::domain::{Name, Row, Who};
use crate::limits::TokenBucket;

/// For all of an agent's sidecars together.
const ROWS_PER_SECOND: u32 = 20;
const BURST: u32 = 65_536;
/// A larger row counts as several.
const ROW_BYTES: usize = 1 << 10;
/// Each has daily totals of its own, which outlast the rows.
pub(super) const MAX_SERVERS: usize = 256;

#[derive(Clone, Default)]
pub struct Allowances(Arc<Mutex<HashMap<(Name, Name), Allowance>>>);

struct Allowance {
    rows: TokenBucket,
    servers: HashSet<Name>,
}

pub(super) fn cost(row: &Row) -> u32 {
    serde_json::to_vec(row).map_or(1, |json| json.len().div_ceil(ROW_BYTES) as u32)
}

impl Allowances {
    pub(super) fn try_take(&self, who: &Who, rows: u32) -> bool {
        self.of_agent(who, |allowance| allowance.rows.try_take(rows, Instant::now()))
    }

    pub(super) fn give_back(&self, who: &Who, rows: u32) {
        self.of_agent(who, |allowance| allowance.rows.give_back(rows));
    }

    /// Whether the server is among the first that its agent has named.
    pub(super) fn note_server(&self, who: &Who) -> bool {
        self.of_agent(who, |Allowance { servers, .. }| {
            servers.contains(&who.server) || servers.len() < MAX_SERVERS && servers.insert(who.server.clone())
        })
    }

    fn of_agent<T>(&self, who: &Who, access: impl FnOnce(&mut Allowance) -> T) -> T {
        let full = || Allowance {
            rows: TokenBucket::full(ROWS_PER_SECOND, BURST, Instant::now()),
            servers: HashSet::new(),
        };
        access(self.0.lock().entry((who.namespace.clone(), who.agent.clone())).or_insert_with(full))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_agent_that_has_used_its_rows_or_its_servers_takes_none_from_another() {
        let (allowances, who) = (Allowances::default(), |text: &str| Who::from_subject(text).unwrap());
        let (flood, calm) = (who("support.flood.docs"), who("support.calm.docs"));
        assert!(allowances.try_take(&flood, BURST) && !allowances.try_take(&who("support.flood.files"), 1));
        let named =
            (0..1000).filter(|number| allowances.note_server(&who(&format!("support.flood.s{number}"))));
        assert_eq!(named.count(), MAX_SERVERS);
        assert!(allowances.note_server(&who("support.flood.s0")));
        assert!(allowances.try_take(&calm, 1) && allowances.note_server(&calm));
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(allowances.try_take(&flood, ROWS_PER_SECOND) && !allowances.try_take(&flood, 1));
    }
}
