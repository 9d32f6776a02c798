//! A request for many embeddings is several jobs, under one reservation.

use futures::{StreamExt, stream};
use tower::ServiceExt;

use crate::domain::{Embedding, Message, ModelKind, Prompt};
use crate::protocol::{Completion, Failure, ModelReply, Offer, Undelivered, Usage, Workers};

const AT_ONCE: usize = 4;

pub(super) async fn offer(workers: &Workers<ModelReply>, offer: Offer) -> Result<ModelReply, Undelivered> {
    match offer.job.request.kind() {
        ModelKind::Embedding if offer.job.request.messages.len() > Embedding::BATCH => {
            Box::pin(offer_in_batches(workers, offer)).await
        }
        _ => workers.clone().oneshot(offer).await,
    }
}

async fn offer_in_batches(workers: &Workers<ModelReply>, whole: Offer) -> Result<ModelReply, Undelivered> {
    let prompt = &whole.job.request;
    let batch = |(index, messages): (usize, &[Message])| {
        let mut batch = whole.clone();
        batch.job.id = format!("{}-{index}", whole.job.id);
        batch.job.request = Prompt {
            messages: messages.to_vec(),
            parameters: prompt.parameters.clone(),
            ..Prompt::default()
        }
        .into();
        workers.clone().oneshot(batch)
    };
    let batches: Vec<_> = prompt.messages.chunks(Embedding::BATCH).enumerate().map(batch).collect();
    let mut batches = batches.into_iter();
    // The first goes alone, so that a wrong key or model costs nothing.
    let mut replies = stream::iter(batches.next()).buffered(1).chain(stream::iter(batches).buffered(AT_ONCE));
    let mut all: Option<Completion> = None;
    while let Some(reply) = replies.next().await {
        match (reply?, &mut all) {
            (ModelReply::Done(first), None) => all = Some(first),
            (ModelReply::Done(next), Some(all)) => {
                all.answer.embeddings.extend(next.answer.embeddings);
                let read = |usage: Option<Usage>| usage?.input_tokens;
                let input_tokens =
                    read(all.usage).zip(read(next.usage)).map(|(one, other)| one.saturating_add(other));
                all.usage = Some(Usage { input_tokens, output_tokens: Some(0), ..Usage::default() });
            }
            (failed, None) => return Ok(failed),
            // Others have been paid for, or are under way.
            (ModelReply::Failed(failure), Some(_)) => {
                return Ok(ModelReply::Failed(Failure { billed: true, usage: None, ..failure }));
            }
        }
    }
    all.map(ModelReply::Done).ok_or(Undelivered::Malformed)
}
