//! The console's controls and reports.

use serde_json::{Value, json};

use super::fixture::{ConsoleApi, ConsoleFixture, FORMS, USERS};
use crate::harness::messages::*;
use crate::harness::stage::{HTTP, Stage};
use crate::harness::{assert_lacks, eventually};

#[tokio::test]
async fn modes_and_stops_take_effect_and_are_audited_under_the_callers_name() {
    for form in FORMS {
        let mut fixture = ConsoleFixture::open(form, "").await;
        let (api, path) = (fixture.api.clone(), "mcp/servers/docs");
        let set = api.ok("PUT", path, json!({"sampling": "off", "namespace": "support", "for": "1h"})).await;
        assert_eq!((&set["sampling"], &set["configured"]), (&json!("off"), &json!("approve")));
        assert_eq!(api.ok("GET", path, Value::Null).await["sampling"], "approve");
        assert_refused(&fixture.sampled(prompt("hi")).await, "off");
        assert_eq!(
            api.ok("DELETE", &format!("{path}?namespace=support"), Value::Null).await["overrides"],
            json!([])
        );

        assert_eq!(api.call("PUT", "stop", json!({"namespce": "support"})).await.0, 400);
        assert_eq!(api.call("PUT", "stop", json!({"by": "lee"})).await.0, 400);
        assert_eq!(api.call("PUT", "mcp/servers/dogs", json!({"sampling": "auto"})).await.0, 404);
        api.ok("PUT", "stop", json!({"server": "docs", "reason": "incident"})).await;
        api.ok("PUT", "stop", json!({"namespace": "sales"})).await;
        eventually("the stop", async || {
            fixture.sampled(prompt("hi")).await["error"]["data"]["reason"] == "stopped"
        })
        .await;
        let left = api.ok("DELETE", "stop", json!({"server": "docs"})).await;
        assert_eq!(left["items"][0]["namespace"], "sales", "a scope in the body is not taken for none");

        let changes = api
            .list("audit?limit=250")
            .await
            .into_iter()
            .filter(|record| record["event"] == "control.changed");
        let changes: Vec<_> = changes.map(|change| json!([change["action"], change["by"]])).collect();
        assert_eq!(
            changes,
            ["resume", "stop", "stop", "clear_mode", "set_mode"].map(|action| json!([action, "dana"]))
        );
    }
}

#[tokio::test]
async fn reports_are_filtered_paged_and_confined() {
    let budgets = "budgets: [{name: all, window: month, requests: 9}, {name: own, per: namespace, window: month, requests: 5}]";
    let mut stage = Stage::legacy(
        HTTP,
        "sampling: approve",
        &format!("{}\n{budgets}", ConsoleFixture::rest(None, USERS)),
    )
    .await;
    let dana = ConsoleApi::at(&stage.sluice.process).await;
    let (lee, kim) = (dana.of("lee"), dana.of("kim"));
    dana.ok("POST", "grants", json!({"namespace": "support", "server": "docs", "for": "1h"})).await;
    for _ in 0..3 {
        assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
    }
    let page = lee.ok("GET", "audit?outcome=answered&limit=2", Value::Null).await;
    let rest =
        lee.list(&format!("audit?outcome=answered&cursor={}", page["nextCursor"].as_str().unwrap())).await;
    assert_eq!((page["items"].as_array().unwrap().len(), rest.len()), (2, 1));
    let usage = lee.list("usage?by=server&since=2020-01-01").await;
    assert_eq!((&usage[0]["server"], &usage[0]["answered"]), (&json!("docs"), &json!(3)));
    let names = |budgets: Vec<Value>| budgets.iter().map(|budget| budget["name"].clone()).collect::<Vec<_>>();
    assert_eq!(names(dana.list("budgets").await), ["own", "all"]);
    assert_eq!(names(lee.list("budgets").await), ["own"]);

    dana.ok("PUT", "stop", json!({"namespace": "support"})).await;
    for path in ["audit", "audit?namespace=support", "usage", "budgets", "grants", "stop"] {
        assert_eq!(kim.list(path).await, [] as [Value; 0], "{path}");
    }
    assert_lacks(kim.call("DELETE", "stop?namespace=sales", Value::Null).await.1, "support");
}
