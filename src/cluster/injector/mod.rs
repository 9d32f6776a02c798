//! The Kubernetes admission webhook that gives each labelled pod a sidecar.
//!
//! It makes no call to Kubernetes and holds no credential but its own certificate. A sidecar's settings
//! travel in an annotation of its pod, and its secrets are references into the pod's own namespace.

mod part;
mod pod;
mod port;
mod sidecar;

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::port::serve;
use crate::config::{Config, Live};
use crate::limits::Account;
use crate::net::body::read_body_in_time;
use crate::telemetry::InjectorMetrics;

/// The API server takes no larger object.
const LARGEST_REVIEW: usize = 4 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Review {
    request: Admission,
}

#[derive(Deserialize)]
struct Admission {
    uid: String,
    #[serde(default)]
    namespace: String,
    operation: String,
    #[serde(default)]
    object: Value,
}

async fn handle(
    request: Request<Incoming>,
    config: &Live,
    metrics: &InjectorMetrics,
) -> Response<Full<Bytes>> {
    let (status, body) = if request.method() == Method::POST && request.uri().path() == "/inject" {
        let body =
            read_body_in_time(request.into_body(), LARGEST_REVIEW, &Account::unlimited(), BODY_TIMEOUT).await;
        match body.ok().and_then(|body| serde_json::from_slice(&body).ok()) {
            Some(Review { request }) => (StatusCode::OK, review(request, &config.now(), metrics)),
            None => {
                (StatusCode::BAD_REQUEST, json!({"message": "expected an AdmissionReview of 4 MiB at most"}))
            }
        }
    } else {
        (StatusCode::NOT_FOUND, json!({"message": "the webhook is POST /inject"}))
    };
    let mut response = Response::new(body.to_string().into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn review(
    Admission { uid, namespace, operation, object }: Admission,
    config: &Config,
    metrics: &InjectorMetrics,
) -> Value {
    let mut response = json!({"uid": uid, "allowed": true});
    // The chart sends nothing else, but a webhook that someone else configured might.
    if operation == "CREATE" && object["kind"] == "Pod" && object["metadata"]["labels"][pod::LABEL] == "true"
    {
        match pod::patch(object, &namespace, config) {
            Ok(patch) => {
                metrics.injected.inc();
                response["patchType"] = "JSONPatch".into();
                response["patch"] = STANDARD.encode(patch.to_string()).into();
            }
            Err(cause) => {
                metrics.refused.inc();
                let cause = format!("{cause:#}");
                tracing::warn!(namespace, cause, "refused a pod");
                response["allowed"] = false.into();
                response["status"] = json!({"code": 403, "message": cause});
            }
        }
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
