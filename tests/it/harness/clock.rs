//! A process's clock that the test can set, by libfaketime.

use std::path::PathBuf;

use super::sluice::Config;
use super::tool;

pub(crate) const DAY: i64 = 24 * 3600;

impl Config {
    /// For every process that is started from now on.
    pub(crate) fn with_own_clock(mut self) -> Self {
        let file = self.set_clock(0);
        self.wrapper = vec![
            "env".into(),
            format!("LD_PRELOAD={}", tool("bin/libfaketime.so").display()),
            format!("FAKETIME_TIMESTAMP_FILE={}", file.display()),
            "FAKETIME_NO_CACHE=1".into(),
            "FAKETIME_DONT_FAKE_MONOTONIC=1".into(),
        ];
        self
    }

    /// To so many seconds after the true time.
    pub(crate) fn set_clock(&self, seconds: i64) -> PathBuf {
        self.write("clock", &format!("{seconds:+}"))
    }
}
