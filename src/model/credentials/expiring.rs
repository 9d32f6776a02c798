//! A credential that is fetched again before it expires.

use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;

/// A request may take minutes, and clocks differ.
const MARGIN: Duration = Duration::from_mins(5);
/// After a refresh that failed, or that gave what is about to expire.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(15);
/// For keys that name no end, so that a changed file of them is noticed.
const USUAL_LIFE: Duration = Duration::from_mins(15);

pub(super) struct Expiring<T>(Mutex<Option<Held<T>>>);

struct Held<T> {
    credential: T,
    refresh: SystemTime,
    expires: SystemTime,
}

impl<T: Clone> Expiring<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Requests wait for one refresh. If it fails, the old credential serves for as long as it is valid.
    pub(super) async fn get(
        &self,
        fetch: impl Future<Output = Option<(T, Option<SystemTime>)>>,
    ) -> Option<T> {
        let mut held = self.0.lock().await;
        if held.as_ref().is_none_or(|held| held.refresh <= SystemTime::now()) {
            let (fetched, now) =
                (tokio::time::timeout(FETCH_TIMEOUT, fetch).await.ok().flatten(), SystemTime::now());
            let fetched =
                fetched.map(|(credential, expires)| (credential, expires.unwrap_or(now + USUAL_LIFE)));
            let (credential, expires) =
                fetched.or_else(|| held.take().map(|old| (old.credential, old.expires)))?;
            let left = expires.duration_since(now).unwrap_or_default();
            let pause = left.saturating_sub(MARGIN).max(left / 8).max(LEAST_PAUSE.min(left));
            *held = Some(Held { credential, refresh: now + pause, expires });
        }
        held.as_ref().filter(|held| held.expires > SystemTime::now()).map(|held| held.credential.clone())
    }
}
