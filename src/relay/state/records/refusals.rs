//! The refusals of one call, and the notice that tells its agent of them.

use crate::domain::{Reason, Refusal};

/// Refusals of any further cause are only counted.
const MAX_CAUSES: usize = 4;

#[derive(Default)]
pub(crate) struct Refusals {
    count: u64,
    /// Whether any may have been another open call's.
    is_uncertain: bool,
    causes: Vec<Cause>,
}

/// Only the parts of a refusal that are Sluice's own words, and that any peer may know.
struct Cause {
    reason: Reason,
    text: String,
    setting: Option<Box<str>>,
    first_id: Option<Box<str>>,
    count: u64,
}

impl Refusals {
    pub(crate) fn add(&mut self, refusal: &Refusal, is_uncertain: bool) {
        (self.count, self.is_uncertain) = (self.count + 1, self.is_uncertain || is_uncertain);
        let Refusal { reason, cause, setting, id, .. } = refusal;
        if let Some(known) =
            self.causes.iter_mut().find(|known| (&known.reason, &known.setting) == (reason, setting))
        {
            known.count += 1;
        } else if self.causes.len() < MAX_CAUSES {
            self.causes.push(Cause {
                reason: *reason,
                text: cause.clone(),
                setting: setting.clone(),
                first_id: id.clone(),
                count: 1,
            });
        }
    }

    pub(crate) fn notice(&self) -> String {
        let describe = |Cause { reason, text, setting, first_id, count }: &Cause| {
            let setting = setting.as_ref().map_or_default(|setting| format!(" Setting: {setting}."));
            let id = first_id.as_ref().map_or_default(|id| format!(" Audit id: {id:.8}."));
            format!("\n- {count} refused as {reason}: {text}.{setting}{id}")
        };
        let during = if self.is_uncertain { "this call, or another that ran beside it" } else { "this call" };
        format!(
            "Note from Sluice: this result may be incomplete. Sluice refused {} of the requests for a model that the server made in {during}.{}",
            self.count,
            self.causes.iter().map(describe).collect::<String>()
        )
    }
}
