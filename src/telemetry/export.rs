//! Sends spans to an OTLP collector, as the standard `OTEL_*` variables say.
//!
//! Spans wait in the SDK's bounded queue, which drops what does not fit, and leave on a thread of
//! their own. So no request ever waits for the collector.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Key, KeyValue};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::runtime::{Builder, Runtime};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt};
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::registry::LookupSpan;
use url::Url;

use super::spans;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LAST_SPANS: Duration = Duration::from_secs(2);

/// Dropping it sends the spans that still wait.
pub struct Exporter(SdkTracerProvider);

impl Exporter {
    /// `None` unless a collector is named. `connect` is given its URL and its CA file.
    pub fn from_environment<Client, Body>(
        connect: impl FnOnce(&Url, Option<&Path>) -> anyhow::Result<Client>,
    ) -> anyhow::Result<Option<Self>>
    where
        Client: Service<Request<Full<Bytes>>, Response = Response<Body>> + Clone + Send + Sync + 'static,
        Client::Error: std::error::Error + Send + Sync,
        Client::Future: Send,
        Body: 'static,
    {
        let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || variable("OTEL_TRACES_EXPORTER").is_some_and(|names| !names.contains("otlp"));
        let Some(endpoint) = otlp_setting("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
        ensure!(
            otlp_setting("PROTOCOL").is_none_or(|protocol| protocol == "http/protobuf"),
            "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf"
        );
        let url = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("OTEL_EXPORTER_OTLP_ENDPOINT is not a URL such as http://collector:4318")?;
        let client = connect(&url, otlp_setting("CERTIFICATE").map(PathBuf::from).as_deref())?;
        // The status says all that is acted on.
        let client = client.map_result(|response| anyhow::Ok(response?.map(|_| Bytes::new())));
        let collector = Collector {
            client: BoxCloneSyncService::new(client),
            runtime: Builder::new_current_thread().enable_all().build()?,
            timeout: otlp_setting("TIMEOUT")
                .and_then(|millis| millis.parse().ok())
                .map_or(DEFAULT_TIMEOUT, Duration::from_millis),
            is_failing: AtomicBool::new(false),
        };
        let exporter = SpanExporter::builder().with_http().with_http_client(collector).build()?;
        let provider = SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource());
        Ok(Some(Self(provider.build())))
    }

    /// It takes the spans of `spans` alone, and so no log line and nothing of a library's.
    pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        spans::turn_on();
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer("sluice"))
            .with_context_activation(false)
            .with_location(false)
            .with_target(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(Targets::new().with_target(spans::TARGET, Level::INFO))
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if self.0.shutdown_with_timeout(LAST_SPANS).is_err() {
            tracing::warn!("stopping with spans that the collector never got");
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn otlp_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn resource() -> Resource {
    let resource =
        Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let name = Resource::builder().build().get(&Key::new("service.name"));
    let is_named = name.is_some_and(|name| !name.as_str().starts_with("unknown_service"));
    if is_named { resource } else { resource.with_service_name("sluice") }.build()
}

struct Collector {
    client: BoxCloneSyncService<Request<Full<Bytes>>, Response<Bytes>, anyhow::Error>,
    /// Driven by the SDK's thread, so it takes no turn from the relay, and outlives the main one.
    runtime: Runtime,
    timeout: Duration,
    is_failing: AtomicBool,
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let response = self.runtime.block_on(async {
            tokio::time::timeout(self.timeout, self.client.clone().oneshot(request.map(Full::new))).await?
        });
        let cause = match &response {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("HTTP {}", response.status())),
            Err(error) => Some(error.root_cause().to_string()),
        };
        match (self.is_failing.swap(cause.is_some(), Ordering::Relaxed), cause) {
            (false, Some(cause)) => tracing::warn!(cause, "the collector does not take spans"),
            (true, None) => tracing::info!("the collector takes spans again"),
            _ => {}
        }
        Ok(response?)
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Collector")
    }
}
