//! Connections to a remote server are used again, and given up when they are of no use.

use reqwest::{Method, StatusCode};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::agent::{Agent, read_until};
use crate::harness::messages::*;
use crate::harness::server::Received;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::*;
use crate::harness::{assert_has, within};

/// A server that shows which connection each request came on.
struct Bare {
    listener: TcpListener,
    agent: Agent,
    _sluice: (Sluice, Config),
}

struct Connection(BufReader<TcpStream>);

impl Bare {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let config = Config::new(&format!("servers: {{docs: {{url: 'http://{address}/mcp?a=b#c'}}}}"));
        let sluice = config.proxy().await;
        Self { listener, agent: Agent::http(sluice.url("docs")), _sluice: (sluice, config) }
    }

    async fn accept(&mut self) -> Connection {
        Connection(BufReader::new(within("a connection", self.listener.accept()).await.unwrap().0))
    }

    /// Makes a call, which must come on a new connection.
    async fn first_call(&mut self, id: u32) -> Connection {
        self.agent.send(call(id)).await;
        let mut connection = self.accept().await;
        let head = connection.read_call(id).await;
        assert!(head.starts_with("POST /mcp?a=b HTTP/1.1\r\n"), "{head}");
        assert_has(head, &format!("host: {}\r\n", self.listener.local_addr().unwrap()));
        self.answer(&mut connection, id).await;
        connection
    }

    async fn answer(&mut self, connection: &mut Connection, id: u32) {
        let body = result(id, done()).to_string();
        let head =
            format!("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
        connection.0.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
        assert_eq!(self.agent.receive().await, result(id, done()));
    }
}

impl Connection {
    async fn read_head(&mut self) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(within("a request", self.0.read_line(&mut head)).await.unwrap(), 0);
        }
        head
    }

    /// Returns its head.
    async fn read_call(&mut self, id: u32) -> String {
        let head = self.read_head().await;
        let mut body = vec![0; call(id).to_string().len()];
        self.0.read_exact(&mut body).await.unwrap();
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&body).unwrap(), call(id));
        head
    }

    async fn closed(mut self) {
        assert_eq!(within("the connection to close", self.0.read(&mut [0])).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_connection_is_used_again_and_closed_once_it_is_idle() {
    let mut bare = Bare::start().await;
    let mut connection = bare.first_call(1).await;
    bare.agent.send(call(2)).await;
    connection.read_call(2).await;
    bare.answer(&mut connection, 2).await;
    connection.closed().await;
}

#[tokio::test]
async fn an_idle_connection_that_the_server_closed_fails_no_call() {
    let mut bare = Bare::start().await;
    for id in 1..=3 {
        drop(bare.first_call(id).await);
    }
}

#[tokio::test]
async fn a_request_that_a_used_connection_took_is_not_sent_again() {
    let mut bare = Bare::start().await;
    let mut connection = bare.first_call(1).await;
    bare.agent.send(call(2)).await;
    connection.read_call(2).await;
    drop(connection);
    assert_has(&bare.agent.receive().await["error"]["message"], "broke off before it answered");
    bare.first_call(3).await;
}

#[tokio::test]
async fn a_large_message_arrives_whole_at_a_server_that_accepts_it_before_reading_it() {
    let mut bare = Bare::start().await;
    let message = notification("notifications/news", json!({"text": "x".repeat(12 << 20)})).to_string();
    let accepted = tokio::spawn(bare.agent.post(&message).send());
    let mut connection = bare.accept().await;
    connection.read_head().await;
    connection.0.write_all(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n").await.unwrap();
    let mut body = vec![0; message.len()];
    within("the whole body", connection.0.read_exact(&mut body)).await.unwrap();
    assert!(body == message.as_bytes());
    assert_eq!(accepted.await.unwrap().unwrap().status(), 202);
}

#[tokio::test]
async fn in_a_crowd_an_idle_session_gives_up_its_stream_until_its_next_request() {
    let mut stage = with_a_paused_stream().await;
    stage.agent.send(call(1)).await;
    let stream = open_stream(&mut stage).await;
    let call = stage.server.expect("tools/call").await;
    stream.send(sample(1, "hi"));
    assert_answered(&stage.server.receive().await.json, &echoed("hi"));
    stage.finish(call).await;
    stream.abandoned().await;

    let listening = tokio::spawn(stage.agent.request(Method::GET).send());
    open_stream(&mut stage).await.send(notification("notifications/news", json!({})));
    read_until(&mut listening.await.unwrap().unwrap(), "notifications/news").await;
}

#[tokio::test]
async fn a_notification_too_opens_a_paused_stream_first() {
    let mut stage = with_a_paused_stream().await;
    tokio::spawn(stage.agent.post(notification("notifications/roots/list_changed", json!({}))).send());
    let _stream = open_stream(&mut stage).await;
    stage.server.expect("notifications/roots/list_changed").await;
}

#[tokio::test]
async fn a_call_waits_for_a_paused_stream_that_opens_only_at_the_second_try() {
    let mut stage = with_a_paused_stream().await;
    stage.agent.send(call(1)).await;
    stage.server.receive().await.respond(StatusCode::CONFLICT);
    let _stream = open_stream(&mut stage).await;
    stage.server.expect("tools/call").await;
}

async fn with_a_paused_stream() -> Stage {
    let mut stage = Stage::legacy(HTTP, "sampling: auto", &format!("{ECHO}\nlimits: {{sessions: 8}}")).await;
    // With an id, so that the test is handed each later GET.
    stage.server.push_bytes("id: e1\ndata:\n\n").await;
    stage.server.hang_up();
    open_stream(&mut stage).await.abandoned().await;
    stage
}

async fn open_stream(stage: &mut Stage) -> Received {
    let stream = stage.server.receive().await;
    assert_eq!((&stream.method, stream.header("last-event-id")), (&Method::GET, Some("e1")));
    stream.send_bytes(": open\n\n");
    stream
}
