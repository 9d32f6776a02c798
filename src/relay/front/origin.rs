//! Keeps web pages away from the proxy, whether they ask openly or by DNS rebinding.

use std::net::{IpAddr, SocketAddrV4};

use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::relay::output::Rejection;

pub(super) fn check(headers: &HeaderMap, allowed_hosts: &[String]) -> Result<(), Rejection> {
    let forbidden = |header: &str| {
        Rejection::invalid(
            StatusCode::FORBIDDEN,
            format!("Sluice: this {header} is not allowed. If it is yours, add its name to `allowedHosts`."),
        )
    };
    let is_allowed = |authority: &[u8], address_is_allowed: fn(IpAddr) -> bool| {
        let Ok(authority) = Authority::try_from(authority) else { return false };
        let host = authority.host().trim_matches(['[', ']']);
        host.parse().is_ok_and(address_is_allowed)
            || host.eq_ignore_ascii_case("localhost")
            || allowed_hosts
                .iter()
                .any(|name| name.eq_ignore_ascii_case(host) || name.eq_ignore_ascii_case(authority.as_str()))
    };
    // Rebinding needs a name, so any address will do as a Host.
    let is_usual = |host: &HeaderValue| host.to_str().is_ok_and(|host| host.parse::<SocketAddrV4>().is_ok());
    if !headers.get(HOST).is_some_and(|host| is_usual(host) || is_allowed(host.as_bytes(), |_| true)) {
        return Err(forbidden("Host"));
    }
    for origin in headers.get_all(ORIGIN) {
        let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        if !authority
            .is_some_and(|(_, authority)| is_allowed(authority.as_bytes(), |address| address.is_loopback()))
        {
            return Err(forbidden("Origin"));
        }
    }
    Ok(())
}
