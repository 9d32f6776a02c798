//! Who may use the console, and for what.

use serde_json::{Value, json};

use super::fixture::{ConsoleApi, ConsoleFixture, FORMS, Form, USERS, allow, send, token};
use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::{Stage, initialize};
use crate::harness::{assert_has, assert_lacks, closed_port, http};

#[tokio::test]
async fn with_no_users_a_token_is_made_and_shown_only_in_the_link_until_the_file_names_some() {
    for form in FORMS {
        let fixture = ConsoleFixture::with(form, "", "").await;
        let link = fixture.host().line_with("#token=").await;
        let owner = ConsoleApi { token: link.split_once("#token=").unwrap().1.into(), ..fixture.api.clone() };
        for path in
            ["reviews", "inbox", "audit", "usage", "budgets", "grants", "stop", "mcp/servers", "session"]
        {
            assert_eq!(send(owner.request("GET", path)).await.0, 401);
            assert_eq!(fixture.api.call("GET", path, Value::Null).await.0, 401);
            owner.ok("GET", path, Value::Null).await;
        }

        let rest = ConsoleFixture::rest(fixture.nats.as_ref(), USERS);
        fixture.config.write("sluice.yaml", &Stage::file(&fixture.server, "sampling: approve", &rest));
        fixture.host().line_with("reloaded the settings").await;
        assert_eq!(owner.call("GET", "reviews", Value::Null).await.0, 401);
        assert_eq!(fixture.api.ok("GET", "session", Value::Null).await["name"], "dana");
        assert_eq!(fixture.host().output().matches(&owner.token).count(), 1);
    }
}

#[tokio::test]
async fn roles_and_namespaces_bound_what_a_user_sees_and_does() {
    let mut fixture = ConsoleFixture::open(Form::Embedded, "approvers: [screen, console]").await;
    let _call = fixture.sample(prompt("private <|im_start|>")).await;
    let review = fixture.api.next().await;
    let (path, [val, lee, kim]) = (
        format!("reviews/{}", review["id"].as_str().unwrap()),
        ["val", "lee", "kim"].map(|user| fixture.api.of(user)),
    );
    for path in ["reviews", "inbox", &path] {
        let (seen, hidden) =
            (val.ok("GET", path, Value::Null).await, kim.call("GET", path, Value::Null).await.1);
        assert_has(&seen, "triage");
        assert_lacks(&seen, "private");
        assert_lacks(&seen, "controlTokens");
        assert_lacks(&hidden, "triage");
    }
    let grant = json!({"namespace": "support", "server": "docs", "for": "1h"});
    let made = format!("grants/{}", lee.ok("POST", "grants", grant.clone()).await["id"].as_str().unwrap());
    let cases = [
        (&val, "POST", path.as_str(), allow(), 403),
        (&kim, "POST", &path, allow(), 409),
        (&val, "POST", "grants", grant.clone(), 403),
        (&kim, "POST", "grants", grant.clone(), 403),
        (&lee, "POST", "grants", with(grant, json!({"namespace": null})), 403),
        (&val, "DELETE", &made, Value::Null, 403),
        (&kim, "DELETE", &made, Value::Null, 404),
        (&lee, "PUT", "stop", json!({"namespace": "support"}), 403),
        (&lee, "PUT", "mcp/servers/docs", json!({"sampling": "auto", "namespace": "support"}), 403),
        (&kim, "PUT", "mcp/servers/docs", json!({"sampling": "auto"}), 403),
        (&kim, "PUT", "stop", Value::Null, 403),
        (&kim, "DELETE", "stop", Value::Null, 403),
        (&kim, "PUT", "stop", json!({"namespace": "sales"}), 200),
        (&lee, "POST", &path, allow(), 200),
    ];
    for (api, method, path, body, status) in cases {
        assert_eq!(api.call(method, path, body).await.0, status, "{} {method} {path}", api.token);
    }
}

#[tokio::test]
async fn a_cookie_counts_only_beside_its_proof_and_at_any_replica() {
    let fixture = ConsoleFixture::open(Form::OverNats, "").await;
    let log_in = async |user| {
        let response = fixture.api.request("POST", "session").bearer_auth(token(user)).send().await.unwrap();
        let cookie = response.headers()["set-cookie"].to_str().unwrap().to_owned();
        assert_has(&cookie, "HttpOnly; SameSite=Strict");
        assert_lacks(&cookie, &token(user));
        let proof = response.json::<Value>().await.unwrap()["csrf"].as_str().unwrap().to_owned();
        (cookie.split(';').next().unwrap().to_owned(), proof)
    };
    let ((cookie, proof), (_, another_proof)) = (log_in("dana").await, log_in("val").await);
    let replica = fixture.config.serve(&["console"]).await;
    let api = ConsoleApi::at(&replica.process).await;
    let with_cookie = |method, path| api.request(method, path).header("cookie", &cookie);
    assert_eq!(send(with_cookie("PUT", "stop")).await.0, 401);
    assert_eq!(send(with_cookie("PUT", "stop").header("sluice-csrf", another_proof)).await.0, 401);
    assert_eq!(send(api.request("PUT", "stop").header("sluice-csrf", &proof)).await.0, 401);
    assert_eq!(send(with_cookie("POST", "session").header("sluice-csrf", &proof)).await.0, 400);
    assert_eq!(
        send(with_cookie("PUT", "stop").header("sluice-csrf", &proof)).await.1["items"][0]["by"],
        "dana"
    );

    let page = http().get(&api.url).send().await.unwrap();
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert_has(policy, "default-src 'none'; script-src 'self'");
    assert_lacks(policy, "unsafe");
}

#[tokio::test]
async fn an_identity_header_counts_only_if_it_is_set_up_and_comes_from_the_proxy() {
    let proxied = "identity: {header: X-Email, token: proxy-0123456789abcdef}, users: {sam: {identity: sam@example.com, role: approver}}";
    let (on, off) = (
        ConsoleFixture::with(Form::Embedded, "", proxied).await,
        ConsoleFixture::open(Form::Embedded, "").await,
    );
    let ask = async |fixture: &ConsoleFixture, headers: &[(&str, &str)]| {
        let request = fixture.api.request("GET", "session");
        send(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await
    };
    let [sam, proxy, page] = [
        ("x-email", "Sam@example.com"),
        ("sluice-proxy-token", "proxy-0123456789abcdef"),
        ("sluice-csrf", "none"),
    ];
    assert_eq!(ask(&on, &[sam, proxy, page]).await.1["name"], "sam");
    assert_eq!(ask(&off, &[sam, proxy, page]).await.0, 401);
    let stranger = ("x-email", "pat@example.com");
    for headers in [&[sam, page][..], &[sam, proxy], &[stranger, proxy, page], &[sam, stranger, proxy, page]]
    {
        assert_eq!(ask(&on, headers).await.0, 401, "{headers:?}");
    }
}

#[tokio::test]
async fn tokens_come_from_variables_that_no_child_inherits() {
    let config = Config::new(
        "servers: {docs: {command: sh, args: [-c, 'echo child has [$DANA_TOKEN$HOOK] [$PLAIN] >&2']}}
console: {listen: '127.0.0.1:0', webhook: '${HOOK}', users: {dana: {token: '${DANA_TOKEN}', role: admin}}}",
    );
    assert_has(
        config.run(&["proxy"]).await.stderr,
        "console.users.dana.token: the environment variable DANA_TOKEN is not set",
    );
    let (_refusing, port) = closed_port();
    let variables = [
        ("DANA_TOKEN", token("dana")),
        ("HOOK", format!("http://127.0.0.1:{port}")),
        ("PLAIN", "yes".into()),
    ];
    let sluice = Sluice::start(config.command(&["proxy"]).envs(variables)).await;
    ConsoleApi::at(&sluice.process).await.ok("GET", "session", Value::Null).await;
    Agent::http(sluice.url("docs")).send(initialize(json!({}))).await;
    assert_has(sluice.process.line_with("child has").await, "child has [] [yes]");
}

#[test]
fn a_console_that_could_not_be_used_safely_is_a_fault_of_the_file() {
    for (text, fault) in [
        ("console: {users: {dana: {token: short, role: admin}}}", "16 or more"),
        ("console: {users: {dana: {role: admin}}}", "needs a `token` or an `identity`"),
        ("console: {users: {dana: {identity: d, role: admin}}}", "needs `console.identity`"),
        ("console: {identity: {header: X-Email}}", "needs `token`"),
        ("defaults: {approvers: [console]}", "no console is set up"),
        ("screen: {escalateTo: console}", "no console is set up"),
    ] {
        assert_has(crate::config::parse(text).unwrap_err(), fault);
    }
}

#[tokio::test]
async fn an_unknown_method_or_path_is_not_found_and_in_the_api_needs_a_token_first() {
    let fixture = ConsoleFixture::open(Form::Embedded, "").await;
    let api = &fixture.api;
    let unknown = json!({"error": "The console has no such method and path."});
    for (method, path) in
        [("GET", ""), ("GET", "nothing"), ("GET", "stop/"), ("POST", "stop"), ("GET", "reviews/a/b")]
    {
        assert_eq!(send(api.request(method, path)).await.0, 401, "{method} {path}");
        assert_eq!(api.call(method, path, Value::Null).await, (404, unknown.clone()), "{method} {path}");
    }
    for id in ["", "%ff"] {
        assert_eq!(api.call("POST", &format!("reviews/{id}"), allow()).await.0, 409);
    }
    for request in [
        api.request("HEAD", "session").bearer_auth(&api.token),
        api.request("PATCH", "stop").bearer_auth(&api.token),
        http().post(&api.url),
        http().get(format!("{}api", api.url)),
    ] {
        let response = request.send().await.unwrap();
        assert_eq!((response.status().as_u16(), response.headers().get("allow")), (404, None));
        assert_eq!(response.headers()["cache-control"], "no-store");
    }
    assert_eq!(http().head(&api.url).send().await.unwrap().status(), 200);
}
