//! Google's Application Default Credentials.

use anyhow::Context;
use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use http::{Extensions, HeaderMap};
use parking_lot::Mutex;

use crate::net::tls;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

/// The library keeps the token, and refreshes it in time.
#[derive(Default)]
pub(crate) struct Identity(Mutex<Option<Credentials>>);

impl Identity {
    pub(super) async fn headers(&self) -> anyhow::Result<HeaderMap> {
        let headers = async {
            match self.credentials()?.headers(Extensions::new()).await {
                Ok(CacheableResource::New { data, .. }) => Some(data),
                // After some failures the library never tries again, though the file may be mended.
                _ => self.0.lock().take().and(None),
            }
        };
        headers.await.context("Google gave no token; check this service account's workload identity, or GOOGLE_APPLICATION_CREDENTIALS")
    }

    fn credentials(&self) -> Option<Credentials> {
        let mut held = self.0.lock();
        if held.is_none() {
            tls::install_for_libraries();
            *held = Builder::default().with_scopes([SCOPE]).build().ok();
        }
        held.clone()
    }
}
