//! Tokens of Microsoft Entra ID.

use std::env::var;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context;
use azure_core::credentials::TokenCredential;
use azure_identity::{
    ClientSecretCredential, DeveloperToolsCredential, ManagedIdentityCredential,
    ManagedIdentityCredentialOptions, UserAssignedId, WorkloadIdentityCredential,
};

use super::expiring::Expiring;
use crate::model::address::Wire;
use crate::net::tls;

pub(crate) struct Identity {
    scope: &'static str,
    token: Expiring<String>,
}

impl Identity {
    pub(super) fn new(wire: Wire) -> Self {
        let scope = match wire {
            Wire::Messages => "https://ai.azure.com/.default",
            _ => "https://cognitiveservices.azure.com/.default",
        };
        Self { scope, token: Expiring::new() }
    }

    pub(super) async fn token(&self) -> anyhow::Result<String> {
        self.token.get(Box::pin(self.fetch())).await.context(
            "Entra ID gave no token; check this service account's workload identity, AZURE_CLIENT_SECRET or `az login`",
        )
    }

    async fn fetch(&self) -> Option<(String, Option<SystemTime>)> {
        tls::install_for_libraries();
        for source in sources().ok()? {
            if let Ok(token) = source.get_token(&[self.scope], None).await {
                return Some((token.token.secret().into(), Some(token.expires_on.into())));
            }
        }
        None
    }
}

/// An identity that the environment names is the only one, so that no other stands in when it fails.
fn sources() -> azure_core::Result<Vec<Arc<dyn TokenCredential>>> {
    let client = var("AZURE_CLIENT_ID").ok();
    if let (Ok(tenant), Some(client), Ok(secret)) =
        (var("AZURE_TENANT_ID"), &client, var("AZURE_CLIENT_SECRET"))
    {
        return Ok(vec![ClientSecretCredential::new(&tenant, client.clone(), secret.into(), None)?]);
    }
    if var("AZURE_FEDERATED_TOKEN_FILE").is_ok() {
        return Ok(vec![WorkloadIdentityCredential::new(None)?]);
    }
    let is_managed = client.is_some() || var("IDENTITY_ENDPOINT").is_ok();
    let options = ManagedIdentityCredentialOptions {
        user_assigned_id: client.map(UserAssignedId::ClientId),
        ..Default::default()
    };
    let managed = ManagedIdentityCredential::new(Some(options))?;
    // Off Azure, the search for a managed identity ends only by a timeout, so it comes last.
    Ok(if is_managed { vec![managed] } else { vec![DeveloperToolsCredential::new(None)?, managed] })
}
