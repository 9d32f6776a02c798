//! Settings that change while a process runs.

use std::sync::Arc;

use tokio::sync::watch;

use super::{Config, Console};

/// The settings in force.
#[derive(Clone)]
pub struct Live(watch::Receiver<Arc<Config>>);

impl Live {
    /// With the means to replace them.
    pub fn new(config: Config) -> (Self, watch::Sender<Arc<Config>>) {
        let (replace, current) = watch::channel(Arc::new(config));
        (Self(current), replace)
    }

    pub fn now(&self) -> Arc<Config> {
        self.0.borrow().clone()
    }
}

impl Config {
    /// Takes from `running` the keys that a running process cannot change, and names those that differed.
    pub fn keep_fixed_keys(&mut self, running: &Self) -> Vec<&'static str> {
        fn keep<T: Clone + PartialEq>(key: &'static str, new: &mut T, running: &T) -> Option<&'static str> {
            (std::mem::replace(new, running.clone()) != *running).then_some(key)
        }
        let differed = [
            keep("namespace", &mut self.namespace, &running.namespace),
            keep("agent", &mut self.agent, &running.agent),
            keep("listen", &mut self.listen, &running.listen),
            keep("directListen", &mut self.direct_listen, &running.direct_listen),
            keep("directTls", &mut self.direct_tls, &running.direct_tls),
            keep("admin", &mut self.admin, &running.admin),
            keep("nats", &mut self.nats, &running.nats),
            keep("callout", &mut self.callout, &running.callout),
            keep("stateDir", &mut self.state_dir, &running.state_dir),
            keep("limits", &mut self.limits, &running.limits),
            Console::keep_fixed_keys(&mut self.console, running.console.as_ref()).then_some("console.listen"),
        ];
        differed.into_iter().flatten().collect()
    }
}
