//! The providers' and the clouds' own addresses, served on loopback behind `HTTPS_PROXY`.

use std::sync::{Arc, LazyLock};

use rustls::ServerConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

use super::closed_port;
use super::provider::Provider;

const HOSTS: [&str; 10] = [
    "localhost",
    "proxied.invalid",
    "api.openai.com",
    "api.anthropic.com",
    "*.googleapis.com",
    "*.eu-west-1.amazonaws.com",
    "*.eu-west-1.api.aws",
    "login.microsoftonline.com",
    "*.openai.azure.com",
    "openrouter.ai",
];

static CLOSED: LazyLock<(TcpSocket, u16)> = LazyLock::new(closed_port);

/// Every HTTPS address leads to one scripted provider, which tells them apart by `Host`.
pub(crate) struct Internet {
    proxy: String,
    roots: tempfile::NamedTempFile,
}

impl Internet {
    pub(crate) async fn in_front_of(provider: &Provider) -> Self {
        let (port, root) = tls_in_front_of(url::Url::parse(&provider.url).unwrap().authority().into()).await;
        let roots = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&roots, root).unwrap();
        Self { proxy: proxy(Some(port)).await.0, roots }
    }

    pub(crate) fn connect<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.env("HTTPS_PROXY", &self.proxy).env("SSL_CERT_FILE", self.roots.path())
    }
}

/// For a program that might dial its makers. It finds a closed port.
pub(crate) fn no_internet() -> [(&'static str, String); 3] {
    let proxy = format!("http://127.0.0.1:{}", CLOSED.1);
    [("HTTPS_PROXY", proxy.clone()), ("HTTP_PROXY", proxy), ("NODE_USE_ENV_PROXY", "1".into())]
}

/// Where a cloud's library finds nothing else, it asks its metadata address. These turn it to a closed port.
pub(crate) fn no_metadata_address() -> [(&'static str, String); 4] {
    [
        ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ("GCE_METADATA_HOST", format!("127.0.0.1:{}", CLOSED.1)),
        ("IDENTITY_ENDPOINT", format!("http://127.0.0.1:{}", CLOSED.1)),
        ("IDENTITY_HEADER", "none".into()),
    ]
}

/// Tunnels to a loopback port: `only`, or else the one that is asked for. Returns its URL, and the head of each request.
pub(crate) async fn proxy(only: Option<u16>) -> (String, mpsc::UnboundedReceiver<String>) {
    let (listener, (seen, heads)) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), mpsc::unbounded_channel());
    let url = format!("http://dana:pw@{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(socket.read_u8().await.unwrap().into());
            }
            let port = only.unwrap_or_else(|| head.split([' ', ':']).nth(2).unwrap().parse().unwrap());
            let _ = seen.send(head);
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move {
                copy_bidirectional(&mut socket, &mut TcpStream::connect(("127.0.0.1", port)).await?).await
            });
        }
    });
    (url, heads)
}

/// Ends TLS in front of a plain server. Returns its port and its certificate.
pub(crate) async fn tls_in_front_of(address: String) -> (u16, String) {
    let issued = rcgen::generate_simple_self_signed(HOSTS.map(String::from)).unwrap();
    #[expect(deprecated, reason = "ring is the one provider that the program is built with")]
    let config = ServerConfig::builder().with_no_client_auth();
    let acceptor = TlsAcceptor::from(Arc::new(
        config.with_single_cert(vec![issued.cert.der().clone()], issued.signing_key.into()).unwrap(),
    ));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (handshake, address) = (acceptor.accept(socket), address.clone());
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(address).await?)
                    .await
            });
        }
    });
    (port, issued.cert.pem())
}
