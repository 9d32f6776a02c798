//! Decisions at the console.

use serde_json::{Value, json};

use super::fixture::{ConsoleApi, ConsoleFixture, FORMS, Form, allow};
use crate::harness::messages::*;
use crate::harness::{assert_has, assert_lacks, eventually};

#[tokio::test]
async fn edits_of_the_prompt_and_the_answer_count_and_the_row_says_whose_they_were() {
    for form in FORMS {
        let mut fixture = ConsoleFixture::open(form, "reviewers: [console]").await;
        let _call = fixture.sample(prompt("first words")).await;
        let review = fixture.api.next().await;
        assert_eq!(
            (&review["stage"], &review["tool"], &review["request"]),
            (&json!("prompt"), &json!("work"), &prompt("first words"))
        );
        let edit = with(allow(), json!({"request": prompt("better words"), "by": "somebody else"}));
        assert_eq!(fixture.api.of("lee").decide(&review, edit).await, 200);

        let second = fixture.api.next().await;
        assert_eq!(
            (&second["request"], &second["answer"]["content"]["text"]),
            (&prompt("better words"), &json!(echoed("better words")))
        );
        assert_eq!(
            fixture.api.decide(&review, allow()).await,
            409,
            "the prompt's id cannot decide the answer"
        );
        let edit = with(allow(), json!({"answer": {"content": {"type": "text", "text": "last words"}}}));
        assert_eq!(fixture.api.decide(&second, edit).await, 200);
        assert_answered(&fixture.response().await, "last words");

        let row = fixture.api.row(1).await;
        let decided = |stage, by| json!({"stage": stage, "approver": "console", "by": by, "verdict": "allow", "edited": true});
        assert_eq!(row["decisions"], json!([decided("prompt", "lee"), decided("answer", "dana")]));
        let kept = format!("{row}{}{}", fixture.host().output(), fixture.sluice.process.output());
        assert_lacks(&kept, "words");
        assert_lacks(&kept, "0123456789abcdef");
    }
}

#[tokio::test]
async fn a_malformed_decision_leaves_the_request_waiting_and_a_denial_tells_the_server_why() {
    let mut fixture = ConsoleFixture::open(Form::Embedded, "").await;
    let _call = fixture.sample(prompt("hi")).await;
    let review = fixture.api.next().await;
    for decision in [
        json!({"decision": "yes"}),
        json!({"decision": "escalate"}),
        with(allow(), json!({"requets": prompt("edited")})),
        with(allow(), json!({"request": {"messages": 1}})),
        with(allow(), json!({"answer": {"content": []}})),
        Value::Null,
    ] {
        assert_eq!(fixture.api.decide(&review, decision).await, 400);
    }
    assert_eq!(fixture.api.decide(&review, json!({"decision": "deny", "reason": "not today"})).await, 200);
    let response = fixture.response().await;
    assert_refused(&response, "denied");
    assert_has(&response, "not today");
    assert_lacks(fixture.api.row(1).await, "not today");
}

#[tokio::test]
async fn of_two_people_who_decide_at_once_one_wins_and_the_other_is_told() {
    for form in FORMS {
        let mut fixture = ConsoleFixture::open(form, "").await;
        let replica =
            if form == Form::OverNats { Some(fixture.config.serve(&["console"]).await) } else { None };
        let lee = ConsoleApi::at(replica.as_ref().map_or(fixture.host(), |replica| &replica.process))
            .await
            .of("lee");
        for round in 1..=10 {
            let call = fixture.sample(prompt(&format!("round {round}"))).await;
            let (mut review, dana) = (Value::Null, fixture.api.clone());
            for api in [&dana, &lee] {
                eventually("the review", async || {
                    review = api.list("reviews").await.pop().unwrap_or_default();
                    review["request"] == prompt(&format!("round {round}"))
                })
                .await;
            }
            let told =
                tokio::join!(dana.decide(&review, allow()), lee.decide(&review, json!({"decision": "deny"})));
            let (was_answered, row) =
                (fixture.response().await.get("result").is_some(), dana.row(round).await);
            let (won, lost, winner) =
                if was_answered { (told.0, told.1, "dana") } else { (told.1, told.0, "lee") };
            assert_eq!((won, lost, row["decisions"][0]["by"].as_str().unwrap()), (200, 409, winner));
            fixture.finish(call).await;
        }
    }
}

#[tokio::test]
async fn a_decision_after_the_deadline_a_cancellation_or_a_stop_spends_nothing() {
    for form in FORMS {
        let mut fixture = ConsoleFixture::open(form, "timeout: 4s").await;
        for (count, reason) in (1..).zip(["cancelled", "timeout", "stopped"]) {
            let call = fixture.send(call(count)).await;
            call.send(sample(count, "hi"));
            let review = fixture.api.next().await;
            match reason {
                "cancelled" => call.send(cancelled(count)),
                "stopped" => drop(fixture.api.ok("PUT", "stop", Value::Null).await),
                _ => {}
            }
            let row = fixture.api.row(count).await;
            assert_eq!(fixture.api.decide(&review, allow()).await, 409, "{form:?}, {reason}");
            assert_eq!(
                (&row["reason"], &row["inputTokens"], &row["decisions"]),
                (&json!(reason), &Value::Null, &json!([]))
            );
            if reason != "cancelled" {
                assert_refused(&fixture.response().await, reason);
            }
            fixture.api.waiting(0).await;
        }
        assert_eq!(fixture.sluice.metric("sluice_tokens_total", &[]).await, 0.0);
    }
}

#[tokio::test]
async fn reviews_come_in_pages_and_the_inbox_gives_only_what_is_new() {
    let mut fixture = ConsoleFixture::open(Form::Embedded, "").await;
    let (call, api) = (fixture.send(call(1)).await, fixture.api.clone());
    (0..3).for_each(|id| call.send(sample(id, "early")));
    let all = api.waiting(3).await;
    let first = api.ok("GET", "reviews?limit=2", Value::Null).await;
    let rest = api.list(&format!("reviews?cursor={}", first["nextCursor"].as_str().unwrap())).await;
    assert_eq!((first["items"].as_array().unwrap().len(), rest.len(), &rest[0]["id"]), (2, 1, &all[2]["id"]));

    let cursor = api.ok("GET", "inbox", Value::Null).await["nextCursor"].as_str().unwrap().to_owned();
    call.send(sample(3, "late"));
    let news = api.ok("GET", &format!("inbox?cursor={cursor}"), Value::Null).await;
    let lengths = ["items", "waiting"].map(|key| news[key].as_array().unwrap().len());
    assert_eq!((lengths, &news["items"][0]["preview"]), ([1, 4], &json!("late")));
}
