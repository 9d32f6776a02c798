//! The chart, the manifests and the image, against a real control plane, Helm, NATS and runc.

mod cluster;
mod node;
mod release;

mod approvals;
mod chart;
mod guide;
mod image;
mod injector;
mod install;
mod rights;

use std::net::Ipv4Addr;

use serde_json::Value;

/// The start of 512 loopback addresses, so that what a test starts can keep its usual port.
fn loopback_block() -> u32 {
    Ipv4Addr::new(127, rand::random_range(1..255), rand::random::<u8>() & !1, 0).into()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// Of a list of containers, variables or volumes.
#[track_caller]
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).find(|item| item["name"] == name).unwrap_or_else(|| panic!("no `{name}` in {list}"))
}

fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}
