//! Jobs that have met a full worker. Only the oldest few of each server's are offered again, or a
//! flood would send all its prompts twice a second, and drown every other server's.

use super::encode;
use crate::domain::{Name, Who};
use crate::limits::{KeyedPermit, KeyedSemaphore};
use crate::protocol::Offer;

/// Enough that a slot which comes free is soon found.
const OFFERED: u32 = 32;
/// A larger job counts as several.
const USUAL_BYTES: usize = 128 << 10;

/// Of a worker's name and a server.
pub(super) type OfferPermit = KeyedPermit<(Name, Who)>;

#[derive(Clone)]
pub(super) struct Backlog(KeyedSemaphore<(Name, Who)>);

impl Default for Backlog {
    fn default() -> Self {
        Self(KeyedSemaphore::new(OFFERED))
    }
}

impl Backlog {
    /// Returns once the job may be offered again, which it may for as long as the result is held.
    pub(super) async fn acquire(&self, offer: &Offer) -> OfferPermit {
        let weight = encode(&offer.job).len().div_ceil(USUAL_BYTES) as u32;
        self.0.acquire((offer.to.clone(), offer.job.who.clone()), weight).await
    }
}
