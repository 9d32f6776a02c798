//! Ties a value, such as a memory permit, to the lifetime of some bytes.

use bytes::Bytes;

struct Guarded<Data, Guard> {
    data: Data,
    _guard: Guard,
}

/// `guard` is dropped with the last slice of the result.
pub fn with_guard(data: impl AsRef<[u8]> + Send + 'static, guard: impl Send + 'static) -> Bytes {
    Bytes::from_owner(Guarded { data, _guard: guard })
}

impl<Data: AsRef<[u8]>, Guard> AsRef<[u8]> for Guarded<Data, Guard> {
    fn as_ref(&self) -> &[u8] {
        self.data.as_ref()
    }
}
