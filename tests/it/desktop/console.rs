//! `sluice console`.

use super::fixture::Home;
use crate::harness::sluice::{Config, run};
use crate::harness::{assert_has, closed_port, http};

fn with_console(keys: &str) -> Home {
    Home(Config::new(&format!("servers: {{a: {{command: a}}}}\nconsole: {{{keys}}}")))
}

#[tokio::test]
async fn the_link_logs_in_to_whichever_proxy_holds_the_console() {
    let (_reserved, port) = closed_port();
    let home = with_console(&format!("listen: {port}"));
    assert_has(home.failure("console --no-browser").await, "put `console: {}` in a config file");

    let mut proxy = home.0.proxy().await;
    let link = run(&mut home.command("console --no-browser")).await.stdout;
    let (url, token) = link.trim().split_once("#token=").unwrap();
    assert_eq!(url, format!("http://127.0.0.1:{port}/"));
    let login = http().post(format!("{url}api/session")).bearer_auth(token).send().await.unwrap();
    assert_eq!(login.status(), 200);

    let next = home.0.proxy().await;
    proxy.process.kill().await;
    let printed = next.process.line_with("Log in to the Sluice console").await;
    let new_link = run(&mut home.command("console -c sluice.yaml --no-browser")).await.stdout;
    assert!(printed.ends_with(new_link.trim()) && new_link != link && !new_link.is_empty(), "{new_link}");
}

#[tokio::test]
async fn a_console_with_users_gives_out_no_token_and_one_that_has_ended_is_not_offered() {
    let (_reserved, port) = closed_port();
    let home =
        with_console(&format!("listen: {port}, users: {{dana: {{token: SECRET-0123456789, role: admin}}}}"));
    let mut proxy = home.0.proxy().await;
    let output = home.output(&mut home.command("console --no-browser"), true).await;
    assert_has(&output, &format!("http://127.0.0.1:{port}/\n"));
    assert_has(&output, "log in with your own token");

    proxy.process.kill().await;
    assert_has(home.failure("console -c sluice.yaml --no-browser").await, "so start the agent");
    assert_has(home.failure("console --nats nats://127.0.0.1:1 --no-browser").await, "sluice serve console");
}

/// Elsewhere the opener is not found by `PATH`, so a real browser would start.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_browser_gets_the_token_from_a_private_page_and_not_on_its_command_line() {
    use std::os::unix::fs::PermissionsExt;

    let home = with_console("listen: 0");
    let _proxy = home.0.proxy().await;
    let console = async || run(home.command("console").env("PATH", home.path("bin"))).await;
    let without_browser = console().await;
    assert_has(without_browser.stderr, "open the link yourself");

    home.write("bin/xdg-open", "#!/bin/sh\necho \"$@\" > \"$HOME/opened\"");
    std::fs::set_permissions(home.path("bin/xdg-open"), PermissionsExt::from_mode(0o755)).unwrap();
    let link = console().await.stdout;
    assert_has(&link, "#token=");
    let is_opened = async || home.path("opened").metadata().is_ok_and(|file| file.len() > 0);
    crate::harness::eventually("the opener to run", is_opened).await;
    let page = home.path(".local/state/sluice/console-login.html");
    assert_eq!(home.text("opened").trim(), page.to_str().unwrap());
    assert_has(std::fs::read_to_string(&page).unwrap(), &format!("url={}\"", link.trim()));
    assert_eq!(page.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
