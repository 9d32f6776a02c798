//! The cryptography of TLS, and a port's certificate, which may be replaced while it is served.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

#[expect(deprecated, reason = "async-nats uses ring, and one crypto library is enough to build and audit")]
pub(super) fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// The clouds' libraries take the process's default, and panic where there is none.
pub fn install_for_libraries() {
    let _ = Arc::unwrap_or_clone(crypto()).install_default();
}

/// A certificate and its key, as their files now have them.
pub struct Certificate {
    files: [PathBuf; 2],
    contents: [Vec<u8>; 2],
    acceptor: TlsAcceptor,
}

impl Certificate {
    pub fn load(cert_file: &Path, key_file: &Path) -> anyhow::Result<Self> {
        let files = [cert_file.into(), key_file.into()];
        let contents = read(&files)?;
        Ok(Self { acceptor: acceptor(&contents)?, files, contents })
    }

    /// Keeps the last good pair, since one file may be replaced before the other.
    pub fn current(&mut self) -> TlsAcceptor {
        if let Some(contents) = read(&self.files).ok().filter(|contents| *contents != self.contents) {
            match acceptor(&contents) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::warn!(cause = format!("{error:#}"), "keeping the old certificate"),
            }
            self.contents = contents;
        }
        self.acceptor.clone()
    }
}

fn read(files: &[PathBuf; 2]) -> anyhow::Result<[Vec<u8>; 2]> {
    let [chain, key] = files
        .each_ref()
        .map(|path| std::fs::read(path).with_context(|| format!("{} cannot be read", path.display())));
    Ok([chain?, key?])
}

fn acceptor([chain, key]: &[Vec<u8>; 2]) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().ok();
    // The parser's own error might quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("keyFile holds no PEM key")?;
    let tls = ServerConfig::builder_with_provider(crypto());
    let tls = tls.with_safe_default_protocol_versions()?.with_no_client_auth();
    let tls = tls.with_single_cert(chain.context("certFile is not PEM")?, key);
    Ok(Arc::new(tls.context("certFile and keyFile are not a pair")?).into())
}
