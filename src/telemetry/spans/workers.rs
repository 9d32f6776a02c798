//! The spans of jobs, on both sides of the broker. A model's follow OpenTelemetry's GenAI conventions.

use tower::Service;
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{are_on, child, fail, joining, set_count, traceparent_of};
use crate::protocol::{Decision, ModelReply, Offer, Workers};
use crate::telemetry::around::around;
use crate::telemetry::outcome::{self, JobReply};

/// The pipeline's side, which shows a job even if its worker exports nothing.
pub fn offers<Reply: JobReply>(workers: Workers<Reply>) -> Workers<Reply> {
    traced(workers, |_| child("client", &format!("offer {}", Reply::KIND)), |_, _| {})
}

/// The name must come from the settings.
pub fn approver(name: &str, service: Workers<Decision>) -> Workers<Decision> {
    let name = format!("review {name}");
    traced(service, move |offer| joining(offer.traceparent.as_deref(), "server", &name), |_, _| {})
}

/// `model` is the provider's name for it.
pub fn model(provider: &str, model: &str, service: Workers<ModelReply>) -> Workers<ModelReply> {
    let provider = if provider == "gemini" { "gcp.gemini" } else { provider }.to_owned();
    let model = model.to_owned();
    let begin = move |offer: &Offer| {
        let span = joining(offer.traceparent.as_deref(), "client", &format!("chat {model}"));
        span.set_attribute("gen_ai.operation.name", "chat");
        span.set_attribute("gen_ai.provider.name", provider.clone());
        span.set_attribute("gen_ai.request.model", model.clone());
        set_count(&span, "gen_ai.request.max_tokens", Some(offer.job.request.max_tokens));
        span
    };
    traced(service, begin, |span, reply| {
        let usage = match reply {
            ModelReply::Done(completion) => completion.usage,
            ModelReply::Failed(failure) => failure.usage,
        };
        set_count(span, "gen_ai.usage.input_tokens", usage.and_then(|usage| usage.input_tokens));
        set_count(span, "gen_ai.usage.output_tokens", usage.and_then(|usage| usage.output_tokens));
    })
}

/// The keeper's side of a request, over the broker. One that belongs to no trace starts none.
pub fn keeper(traceparent: &mut Option<String>) -> Span {
    if !are_on() || traceparent.is_none() {
        return Span::none();
    }
    let span = joining(traceparent.as_deref(), "server", "keeper");
    *traceparent = traceparent_of(&span);
    span
}

fn traced<Reply: JobReply>(
    service: Workers<Reply>,
    begin: impl Fn(&Offer) -> Span + Clone + Send + Sync + 'static,
    describe: fn(&Span, &Reply),
) -> Workers<Reply> {
    if !are_on() {
        return service;
    }
    around(service, move |service, mut offer: Offer| {
        let span = begin(&offer);
        span.set_attribute("sluice.worker", offer.to.to_string());
        offer.traceparent = traceparent_of(&span);
        let work = service.call(offer).instrument(span.clone());
        async move {
            let reply = work.await;
            match outcome::of(&reply) {
                Ok(outcome) => span.set_attribute("sluice.outcome", outcome),
                Err(error) => fail(&span, error),
            }
            reply.inspect(|reply| describe(&span, reply))
        }
    })
}
