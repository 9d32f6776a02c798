//! `sluice console`.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::config::{self, Source};
use crate::console::{Link, running_consoles};

const LOGIN_PAGE: &str = "console-login.html";

#[derive(clap::Args)]
pub(super) struct Console {
    /// Only print the link
    #[arg(long)]
    no_browser: bool,
}

impl Console {
    pub(super) async fn run(self, source: &Source) -> Result<()> {
        let config = source.load()?;
        ensure!(
            config.nats.is_none(),
            "with `nats` no proxy serves the console; run `sluice serve console`, and open its address"
        );
        let folder = config.state_dir()?;
        let links = running_consoles(&folder, config.console.as_ref().map(config::Console::listen)).await;
        links.iter().try_for_each(|link| writeln!(stdout(), "{link}"))?;
        let link = match (&links[..], &config.console) {
            ([link], _) => link,
            ([], Some(_)) => bail!(
                "no console is running; a proxy with this file serves it, so start the agent, and see that \
                 no other program has the port of `console.listen`"
            ),
            ([], None) => bail!(
                "no console is running for the store in {}\n\
                 put `console: {{}}` in a config file, wrap the servers with `sluice import -c FILE`, and \
                 start the agent\n\
                 if your proxies have such a file already, name it with -c",
                folder.display()
            ),
            _ => {
                eprintln!("Several consoles are running. Open one of these links, or name its file with -c.");
                return Ok(());
            }
        };
        if link.token.is_none() {
            eprintln!("The file names the console's users, so log in with your own token.");
        }
        if !self.no_browser
            && let Err(error) = open_in_browser(link, &folder)
        {
            eprintln!("warning: no browser could be started ({error}); open the link yourself");
        }
        Ok(())
    }
}

/// A browser's command line is visible to every user, so a token goes by a page that only this one can read.
fn open_in_browser(link: &Link, folder: &Path) -> std::io::Result<()> {
    if link.token.is_none() {
        return open::that_detached(&link.url);
    }
    let target = link.to_string().replace('&', "&amp;").replace('"', "&quot;");
    let mut page = NamedTempFile::new_in(folder)?;
    writeln!(
        page,
        r#"<!doctype html><title>Sluice</title><meta http-equiv="refresh" content="0;url={target}">"#
    )?;
    let path = std::path::absolute(folder.join(LOGIN_PAGE))?;
    page.persist(&path)?;
    open::that_detached(path)
}
