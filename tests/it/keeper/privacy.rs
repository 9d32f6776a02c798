//! A prompt or an answer is never recorded.

use std::path::Path;

use serde_json::json;

use super::{STORES, Site};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::{assert_has, assert_lacks};

const MARKER: &str = "MARKER-7f3a9c";

fn contents(folder: &Path) -> String {
    let read = |path: std::path::PathBuf| {
        if path.is_dir() {
            contents(&path)
        } else {
            String::from_utf8_lossy_owned(std::fs::read(path).unwrap_or_default())
        }
    };
    folder.read_dir().unwrap().map(|entry| read(entry.unwrap().path())).collect()
}

#[tokio::test]
async fn a_marker_in_prompts_answers_errors_and_notes_is_recorded_nowhere() {
    for store in STORES {
        let mut provider = Provider::manual().await;
        let rules = if store == super::Store::JetStream {
            "sampling: approve, approvers: [a], reviewers: [b]"
        } else {
            "sampling: auto"
        };
        let site = Site::start(
            store,
            &format!("{rules}, maxPerCall: 99"),
            &format!("models: {{{}}}", provider.model()),
        )
        .await;
        let Site { mut stage, worker, nats } = site;
        let extras = json!({"systemPrompt": MARKER, "stopSequences": [format!("stop-{MARKER}")], "metadata": {MARKER: MARKER}, "modelPreferences": {"hints": [{"name": MARKER}]}});
        let marked = with(prompt(MARKER), extras);
        let mut reviews =
            if let Some(nats) = &nats { Some(nats.worker("sluice.review.>").await) } else { None };
        let call = stage
            .send(request(1, "tools/call", json!({"name": "work", "arguments": {"text": MARKER}})))
            .await;

        for (id, status) in [(1, 200), (2, 400), (3, 200)] {
            call.send(request(id, "sampling/createMessage", marked.clone()));
            if let Some(reviews) = &mut reviews {
                reviews.next().await.tell(json!({"decision": "escalate", "to": "c", "reason": MARKER})).await;
                reviews
                    .next()
                    .await
                    .tell(
                        json!({"decision": "allow", "reason": MARKER, "request": prompt(&MARKER.repeat(2))}),
                    )
                    .await;
            }
            let model_call = provider.next().await;
            assert_has(&model_call.sent.body, MARKER);
            if id == 1 {
                model_call.answer(MARKER)
            } else {
                model_call.respond(
                    status,
                    json!({"error": {"message": MARKER, "type": MARKER, "code": MARKER, "param": MARKER}}),
                )
            }
            if let (Some(reviews), 1) = (&mut reviews, id) {
                reviews.next().await.tell(json!({"decision": "deny", "reason": MARKER})).await;
            }
            stage.server.receive().await;
        }
        call.send(request(
            4,
            "sampling/createMessage",
            json!({"messages": [{"role": MARKER, "content": MARKER}], "maxTokens": MARKER}),
        ));
        call.send(format!(
            r#"{{"id":5,"method":"ping","method":"sampling/createMessage","params":{marked}}}"#
        ));
        stage.server.receive().await;
        stage.server.receive().await;

        let rows = json!(stage.config.records(4).await).to_string();
        let mut everything = vec![rows, contents(stage.config.folder())];
        for sluice in [Some(&stage.sluice), stage.keeper.as_ref(), worker.as_ref()].into_iter().flatten() {
            everything.extend([sluice.process.output(), sluice.metrics().await]);
        }
        everything.extend(nats.as_ref().map(|nats| contents(nats.folder())));
        let everything = everything.concat();
        assert!(
            everything.matches(r#""event":"agent.sampling""#).count() >= 8,
            "the rows are found on disk too"
        );
        assert_lacks(everything, MARKER);
    }
}
