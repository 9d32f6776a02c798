pub(super) const LOGIN_EXAMPLES: &str = "";
pub(super) const LOGOUT_EXAMPLES: &str = "";
#[derive(clap::Args)]
pub(super) struct Login {}

impl Login {
    pub(super) async fn run(self, _source: &crate::config::Source) -> anyhow::Result<()> {
        anyhow::bail!("not built")
    }
}
#[derive(clap::Args)]
pub(super) struct Logout {}

impl Logout {
    pub(super) async fn run(self, _source: &crate::config::Source) -> anyhow::Result<()> {
        anyhow::bail!("not built")
    }
}
