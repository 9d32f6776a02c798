//! Every way in which a request reaches the gate or gets its answer, with short and long prompts.

use crate::agent::Script;
use crate::api::Api;
use crate::load::Trial;
use crate::message::Era::{self, Legacy, Modern};
use crate::report::Table;
use crate::rounds::Rounds;
use crate::stage::Variant::{Full, FullOverNats};
use crate::stage::{Placement, Stage, Target};
use crate::work::{MIB, SMALL, Shape, Work};

/// A name, the server in Sluice's config, and what the agent asks of it.
const WAYS: [(&str, &str, Era, Shape); 13] = [
    ("request", "bench", Legacy, Shape::Prompt),
    ("input_required", "bench", Modern, Shape::Prompt),
    ("task", "bench", Modern, Shape::Task),
    ("direct/chat", "direct", Modern, Shape::Direct(Api::Chat, 0)),
    ("direct/responses", "direct", Modern, Shape::Direct(Api::Responses, 0)),
    ("direct/messages", "direct", Modern, Shape::Direct(Api::Messages, 0)),
    ("direct/generate_content", "direct", Modern, Shape::Direct(Api::GenerateContent, 0)),
    ("direct/embeddings", "direct", Modern, Shape::Direct(Api::Embeddings(1), 0)),
    ("direct/embed_content", "direct", Modern, Shape::Direct(Api::EmbedContent(1), 0)),
    ("inverted", "server", Legacy, Shape::Inverted),
    ("agent", "agent", Legacy, Shape::Prompt),
    ("envelope", "envelope", Legacy, Shape::Prompt),
    ("screen", "screened", Legacy, Shape::Prompt),
];
const PROMPTS: [(usize, &str); 3] = [(SMALL, "200B"), (MIB / 10, "0.1MiB"), (MIB, "1MiB")];

const BATCHES: [(&str, &str, Era, Shape); 2] = [
    ("direct/batch/embeddings", "direct", Modern, Shape::Direct(Api::Embeddings(2048), 0)),
    ("direct/batch/embed_content", "direct", Modern, Shape::Direct(Api::EmbedContent(2048), 0)),
];

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    measure(stage, "Each door and each peer that answers, by size of prompt", &WAYS, &PROMPTS).await?;
    measure(
        stage,
        "A batch of 2,048 embeddings of 1,536 dimensions, by size of text",
        &BATCHES,
        &PROMPTS[..1],
    )
    .await
}

async fn measure(
    stage: &Stage,
    title: &str,
    ways: &[(&str, &str, Era, Shape)],
    sizes: &[(usize, &str)],
) -> anyhow::Result<()> {
    let ways: Vec<_> = ways.iter().filter(|(way, ..)| stage.options.wants(&format!("doors/{way}"))).collect();
    if ways.is_empty() {
        return Ok(());
    }
    stage.place(Placement::OneCore)?;
    let targets = [stage.start(&Full).await?, stage.start(&FullOverNats).await?];
    let mut table = Table::plain("median latency, µs");
    for &(way, server, era, shape) in ways {
        let mut row = Vec::new();
        for &(size, label) in sizes {
            let trial = async |target: &Target| {
                let url = target.url_of(server)?;
                let work = match shape {
                    Shape::Direct(api, _) => {
                        Work::json(Shape::Direct(api, url.port().unwrap_or_default()), size)
                    }
                    _ => Work::json(shape, size),
                };
                let answers = matches!(server, "agent" | "envelope");
                let script = if answers { Script::answering(era, work) } else { Script::new(era, work) };
                Trial::over_http(target, &url, &script, 1, stage.options.trial() / 2).await
            };
            let rounds =
                Rounds::run(&format!("doors/{way}/{label}"), stage.options.rounds(), &targets, trial).await?;
            row.push((label, rounds.median(|trial| trial.median)));
        }
        table.row(way, row.into_iter().collect());
    }
    println!("### {title}: everything on one core\n");
    table.print();
    Ok(())
}
