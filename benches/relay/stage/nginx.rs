//! nginx, as a relay that reads nothing.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use url::Url;

use super::process::{Process, tethered, tool};

pub(super) async fn start(folder: &Path, upstream: &Url) -> anyhow::Result<(Process, Url)> {
    // nginx cannot choose a port itself.
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let file = folder.join("nginx.conf");
    std::fs::write(&file, config(&address.to_string(), upstream.authority()))?;
    let mut command = tethered(tool("nginx"))?;
    let mut process = Process::start(command.args(["-e", "stderr", "-p"]).arg(folder).arg("-c").arg(file))?;
    // It logs this once it is listening.
    process.line_with("getrlimit(RLIMIT_NOFILE)").await?;
    Ok((process, format!("http://{address}/mcp").parse()?))
}

pub(super) fn version() -> anyhow::Result<String> {
    let said = tethered(tool("nginx"))?.arg("-v").output()?.stderr;
    Ok(String::from_utf8_lossy(&said).trim().rsplit('/').next().unwrap_or_default().into())
}

/// With no master, the one process is the worker, so there is one pid to pin, measure and end.
/// It then never changes its user, but root still needs one named: a build's default group may not exist.
fn config(listen: &str, upstream: &str) -> String {
    format!(
        "daemon off;
        master_process off;
        user root;
        pid nginx.pid;
        error_log stderr notice;
        events {{ worker_connections 1024; }}
        http {{
            access_log off;
            client_body_temp_path temp;
            proxy_temp_path temp;
            fastcgi_temp_path temp;
            uwsgi_temp_path temp;
            scgi_temp_path temp;
            keepalive_requests 1000000000;
            client_max_body_size 0;
            client_body_buffer_size 256k;
            upstream mcp {{
                server {upstream};
                keepalive 128;
                keepalive_requests 1000000000;
            }}
            server {{
                listen {listen};
                location / {{
                    proxy_pass http://mcp;
                    proxy_http_version 1.1;
                    proxy_set_header Connection '';
                    proxy_request_buffering off;
                    proxy_buffering off;
                    proxy_buffer_size 64k;
                    proxy_buffers 4 64k;
                }}
            }}
        }}"
    )
}
