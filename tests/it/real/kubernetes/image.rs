//! The image under runc. `SLUICE_IMAGE` names one that `scripts/image` built. Without it the debug binary
//! is packed, which is not static, and so is lent the host's libraries.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokio::net::UdpSocket;
use tokio::process::Command;
use tokio::sync::mpsc;

use super::{items, loopback_block, text};
use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::server::Server;
use crate::harness::sluice::{BINARY, Config, Sluice, run};
use crate::harness::stage::{ECHO, Stage, Transport};
use crate::harness::{assert_has, in_repo, tool, within};

const BROKER: &str = "nats.sluice.test";

#[tokio::test]
async fn the_image_answers_a_request_read_only_and_non_root_and_finds_its_broker_by_dns() {
    assert!(nix::unistd::geteuid().is_root(), "this test needs root, for runc and for port 53 on loopback");
    let (nats, server) = tokio::join!(Nats::start(), Server::start(Transport::Http));
    let file = Stage::file(&server, "sampling: auto", &format!("nats: {{url: '{}'}}\n{ECHO}", nats.url));
    let config = Config::new(&file);
    let _workers = config.serve(&[]).await;
    let resolver = Ipv4Addr::from(loopback_block() + 53);
    let mut questions = resolve_to_loopback(UdpSocket::bind((resolver, 53)).await.unwrap());

    let bind = |at: &str, source: &Path| json!({"destination": at, "source": source, "type": "bind", "options": ["rbind", "ro"]});
    let mut mounts = vec![
        json!({"destination": "/proc", "type": "proc", "source": "proc"}),
        bind(
            "/etc/resolv.conf",
            &config.write(
                "resolv.conf",
                &format!("nameserver {resolver}\nsearch sluice.test\noptions ndots:5\n"),
            ),
        ),
        bind("/sluice.yaml", &config.write("inside.yaml", &file.replace("nats://127.0.0.1", "nats://nats"))),
    ];
    let archive = match std::env::var_os("SLUICE_IMAGE") {
        Some(archive) => std::path::absolute(archive).unwrap(),
        None => {
            mounts.extend(
                ["/lib", "/lib64"].iter().filter(|at| Path::new(at).exists()).map(|at| bind(at, at.as_ref())),
            );
            let mut build = Command::new(in_repo("scripts/image"));
            output(build.env("SLUICE_IMAGE_BINARY", BINARY).env("SLUICE_IMAGE_OUT", config.folder())).await;
            config.folder().join("sluice.tar")
        }
    };
    let (root, image) = unpack(&config, &archive).await;
    assert_has(
        std::fs::read_to_string(root.join("etc/ssl/certs/ca-certificates.crt")).unwrap(),
        "BEGIN CERTIFICATE",
    );
    let (user, group) = text(&image["User"]).split_once(':').unwrap();
    let own = "proxy -c /sluice.yaml --listen 127.0.0.1:0 --admin 127.0.0.1:0".split(' ');
    let spec = json!({
        "ociVersion": "1.0.2",
        "root": {"path": root, "readonly": true},
        "mounts": mounts,
        "process": {
            "user": {"uid": user.parse::<u32>().unwrap(), "gid": group.parse::<u32>().unwrap()},
            "args": items(&image["Entrypoint"]).map(text).chain(own).collect::<Vec<_>>(),
            "env": image["Env"], "cwd": "/", "noNewPrivileges": true, "capabilities": {},
        },
        // The host's network, of which it uses loopback alone.
        "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "ipc"}]},
    });
    config.write("config.json", &spec.to_string());

    let container = Container {
        state: config.folder().join("runc"),
        name: format!("sluice-test-{}", rand::random::<u32>()),
    };
    let sluice = Sluice::start(Command::from(container.runc(&["run"])).current_dir(config.folder())).await;
    assert_eq!(within("a DNS question", questions.recv()).await.unwrap(), BROKER);
    let state: Value = serde_json::from_str(&output(&mut container.runc(&["state"]).into()).await).unwrap();
    let of_process = |file| std::fs::read_to_string(format!("/proc/{}/{file}", state["pid"])).unwrap();
    assert_has(of_process("status"), "Uid:\t65532\t65532");
    assert_has(of_process("mountinfo"), " / ro,");

    let agent = Agent::http(sluice.url("docs"));
    let mut stage = Stage { agent, server, sluice, config: Config::new(""), keeper: None };
    stage.handshake(json!({})).await;
    assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
    // runc passes the signal on, and as process 1 Sluice gets only those that it handles.
    stage.sluice.process.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(stage.sluice.process.exit().await.success());
}

struct Container {
    state: PathBuf,
    name: String,
}

impl Container {
    fn runc(&self, args: &[&str]) -> std::process::Command {
        let mut command = std::process::Command::new(tool("bin/runc"));
        command.arg("--root").arg(&self.state).args(args).arg(&self.name);
        command
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = self.runc(&["delete", "--force"]).output();
    }
}

async fn output(command: &mut Command) -> String {
    let ran = run(command).await;
    assert!(ran.succeeded, "{command:?}: {}", ran.stderr);
    ran.stdout
}

/// The image's files, and its settings.
async fn unpack(config: &Config, archive: &Path) -> (PathBuf, Value) {
    let (parts, root) = (config.folder().join("parts"), config.folder().join("root"));
    let extract = async |archive: &Path, into: &Path| {
        std::fs::create_dir_all(into).unwrap();
        output(Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(into)).await
    };
    let read =
        |name: &str| serde_json::from_slice::<Value>(&std::fs::read(parts.join(name)).unwrap()).unwrap();
    extract(archive, &parts).await;
    let manifest = read("manifest.json")[0].take();
    for layer in items(&manifest["Layers"]) {
        extract(&parts.join(text(layer)), &root).await;
    }
    (root, read(text(&manifest["Config"]))["config"].take())
}

/// A DNS server for which every name is 127.0.0.1. It reports the names that it is asked for.
fn resolve_to_loopback(socket: UdpSocket) -> mpsc::UnboundedReceiver<String> {
    const HEADER: usize = 12;
    let (report, questions) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut query = [0; 512];
        while let Ok((_, peer)) = socket.recv_from(&mut query).await {
            let (mut labels, mut at) = (Vec::new(), HEADER);
            while let length @ 1.. = usize::from(query[at]) {
                labels.push(String::from_utf8_lossy(&query[at + 1..][..length]));
                at += 1 + length;
            }
            let _ = report.send(labels.join("."));
            let wants_ipv4 = query[at + 1..at + 3] == [0, 1];
            // A response with the one question, and at most one answer, which points back at its name.
            let head = [query[0], query[1], 0x81, 0x80, 0, 1, 0, wants_ipv4.into(), 0, 0, 0, 0];
            let record = [0xc0, HEADER as u8, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1];
            let answer = if wants_ipv4 { &record[..] } else { &[] };
            socket.send_to(&[&head, &query[HEADER..at + 5], answer].concat(), peer).await.unwrap();
        }
    });
    questions
}
