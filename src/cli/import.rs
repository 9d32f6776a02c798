pub(super) const EXAMPLES: &str = "";
#[derive(clap::Args)]
pub(super) struct Import {}

impl Import {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        anyhow::bail!("not built")
    }
}
