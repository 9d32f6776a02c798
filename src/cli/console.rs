pub(super) const EXAMPLES: &str = "";
#[derive(clap::Args)]
pub(super) struct Console {}

impl Console {
    pub(super) async fn run(self, _source: &crate::config::Source) -> anyhow::Result<()> {
        anyhow::bail!("not built")
    }
}
