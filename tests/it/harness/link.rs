//! A network link that can go silent, as when a node is lost: nothing passes, and no connection is closed.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub(crate) struct Link {
    /// With the scheme of the URL that it leads to.
    pub(crate) url: String,
    is_silent: watch::Sender<bool>,
    _accepting: AbortOnDropHandle<()>,
}

impl Link {
    pub(crate) async fn to(url: &str) -> Self {
        let (scheme, address) = url.split_once("://").unwrap();
        let (listener, address) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), address.to_owned());
        let (url, (is_silent, state)) =
            (format!("{scheme}://{}", listener.local_addr().unwrap()), watch::channel(false));
        let accept = async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(join(near, address.clone(), state.clone()));
            }
        };
        Self { url, is_silent, _accepting: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }

    /// What is sent meanwhile arrives afterwards, as TCP would have it.
    pub(crate) fn set_silent(&self, is_silent: bool) {
        self.is_silent.send_replace(is_silent);
    }
}

async fn join(near: TcpStream, address: String, mut is_silent: watch::Receiver<bool>) -> Option<()> {
    is_silent.wait_for(|is_silent| !is_silent).await.ok()?;
    let far = TcpStream::connect(address).await.ok()?;
    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
    let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
    tokio::join!(carry(from_near, to_far, is_silent.clone()), carry(from_far, to_near, is_silent)).0
}

async fn carry(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut is_silent: watch::Receiver<bool>,
) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        is_silent.wait_for(|is_silent| !is_silent).await.ok()?;
        to.write_all(&buffer[..length]).await.ok().filter(|()| length > 0)?;
    }
}
