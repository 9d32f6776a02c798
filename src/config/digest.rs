//! Short digests, by which a change of the settings is noticed and recorded without its secrets.

use ring::digest::SHA256;

pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    ring::digest::digest(&SHA256, bytes.as_ref()).as_ref()[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
