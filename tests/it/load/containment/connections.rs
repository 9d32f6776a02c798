//! What a server can make the sidecar open.

use futures::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{DESCRIPTORS, Neighbours, TOKEN};
use crate::harness::agent::Agent;
use crate::harness::hostile::Abuse;
use crate::harness::messages::{call, modern};
use crate::harness::resources::Resources;
use crate::harness::sluice::Config;
use crate::harness::{eventually, raise_file_limit};

#[tokio::test]
async fn responses_that_a_server_does_not_accept_share_a_few_connections() {
    let (mut site, hostile) = Neighbours::with_remote("").await;
    let mut agent = site.hostile_agent().await;
    agent.send(Abuse::NeverAccepts(6000).call()).await;
    let refused = async || site.sidecar.metric("sluice_sampling_requests_total", &["reason=\"off\""]).await;
    eventually("every request to be refused", async || refused().await == 6000.0).await;
    hostile.until_responses(256).await;
    assert!(Resources::of(&site.sidecar).await.descriptors < 300);
    site.assert_unharmed().await;
}

#[tokio::test]
async fn a_server_that_dials_the_sidecars_ports_cannot_use_up_its_descriptors_or_its_memory() {
    raise_file_limit();
    let with_token = format!("GET /v1/models HTTP/1.1\r\nauthorization: Bearer {TOKEN}\r\n\r\n");
    let unfinished_head = format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(60_000));
    for sent in ["", &unfinished_head, &with_token] {
        let (mut site, _hostile) = Neighbours::with_remote(&format!("direct: {{token: {TOKEN}}}")).await;
        let ports = [site.sidecar.address("listen"), site.sidecar.address("admin")];
        let connect = async |number: usize| {
            let mut socket = TcpStream::connect(ports[usize::from(number.is_multiple_of(4))]).await.unwrap();
            // Sluice may have closed it already.
            let _ = socket.write_all(sent.as_bytes()).await;
            socket
        };
        let _held: Vec<_> = futures::stream::iter(0..DESCRIPTORS + 1000).then(connect).collect().await;
        site.assert_unharmed().await;

        let mut newcomer = Agent::http(site.sidecar.url("calm"));
        let mut plain_call = modern(call(1));
        plain_call["params"]["arguments"] = serde_json::json!({"count": 0, "text": "", "times": 0});
        newcomer.send(plain_call).await;
        assert!(newcomer.receive().await["result"].is_object());
    }
}

#[tokio::test]
async fn a_thousand_agents_that_connect_first_and_speak_later_are_all_served() {
    raise_file_limit();
    let config = Config::new("servers: {docs: {url: 'http://127.0.0.1:1/mcp'}}");
    let (proxy, mut sockets) = (config.proxy().await, Vec::new());
    for _ in 0..1000 {
        sockets.push(TcpStream::connect(proxy.address("listen")).await.unwrap());
    }
    for mut socket in sockets {
        socket.write_all(b"PUT /mcp/docs HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
        let mut status = [0; 12];
        socket.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 405");
    }
}
