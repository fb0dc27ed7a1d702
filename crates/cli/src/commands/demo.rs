use std::time::SystemTime;

use anyhow::{Context as _, Result};
use hopseal::{
    Algorithm, Config, Delivery, Event, Instance, Signer, SigningKey, Submitter, Tenant, Trust, VerifyOptions,
};

use crate::context::Context;
use crate::out::{Out, count};
use crate::{Exit, tree};

/// Play the incident: a broker redelivers B's hop to C's queue
#[derive(clap::Args)]
#[command(after_help = "\
It makes new keys and a temporary data folder. To keep the folder, name one:

Example:
  hopseal demo --data incident && hopseal show --data incident")]
pub(crate) struct Arguments {}

pub(crate) async fn run(_: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    anyhow::ensure!(context.server.is_none(), "the demo runs on a folder of its own; leave out --server");
    let tenant: Tenant = "acme".parse()?;
    let agents = [agent("a")?, agent("b")?, agent("c")?, agent("d")?];
    let [a, b, c, d] = &agents;

    let now = SystemTime::now;
    let from_a = a.start(&tenant, state("t-a", "WORKING")).open("b", [b.id()]).open("c", [c.id()]).sign(now())?;
    let from_b = b.enter(&from_a, "b", state("t-b", "WORKING")).open("d", [d.id()]).sign(now())?;
    let from_c = c.enter(&from_a, "c", state("t-c", "COMPLETED")).close().sign(now())?;
    let from_d = d.enter(&from_b, "d", state("t-d", "COMPLETED")).join(&from_c).close().sign(now())?;
    let splice = Delivery::new(from_c.branch().clone(), from_b.hop().clone())?;

    let scratch = tempfile::tempdir().context("can't make a temporary folder")?;
    let folder = context.create_folder(context.data.as_deref().unwrap_or(scratch.path()))?;
    let instance = Instance::open(folder, Config::default()).await?;
    // Added to whatever is trusted already, so that a folder in use loses no member.
    let mut trust = (*instance.trust()).clone();
    for agent in &agents {
        anyhow::ensure!(
            trust.insert(agent.member([tenant.clone()].into_iter().collect())?).is_none(),
            "{} is in use; give --data a new folder",
            context.data().display()
        );
    }
    instance.set_trust(&context.submitter, trust.clone()).await?;

    let broker: Submitter = "broker".parse()?;
    let story = [
        ("A asks B and C, so their first hops have the same predecessor.", &from_a),
        ("B's hop arrives on B's queue.", &from_b),
        ("A partition heals, and the broker redelivers B's hop to C's queue.", &splice),
        ("C's own hop arrives.", &from_c),
        ("D finishes, building on both.", &from_d),
    ];
    for (step, (narration, delivery)) in (1..).zip(story) {
        let receipt = instance.submit(&broker, delivery).await?;
        if out.json {
            out.object(&receipt)?;
            continue;
        }
        out.line(format_args!("{step}. {narration}"))?;
        if *delivery == splice {
            out.line(format_args!("   hash chain: {}", plain_chain(&trust, &from_a, delivery)))?;
        }
        out.line(format_args!("   Hopseal:    {}: {receipt}", receipt.decision()))?;
    }

    let history = instance.trail(&from_a.hop().trail()).await?.context("the trail wasn't stored")?;
    let report = instance.verify(VerifyOptions::default()).await?;
    if !out.json {
        out.verbatim(format_args!("\n{}\n", tree::draw(&history.into_answer(true), true)))?;
        let findings = count(report.findings.len(), "finding", "findings");
        out.line(format_args!("Read back from disk and decided again: {} records, {findings}.", report.records))?;
    }
    instance.close().await?;
    Ok(Exit::finding_if(!report.is_ok()))
}

fn agent(name: &str) -> Result<Signer> {
    let key = SigningKey::generate(Algorithm::Ed25519, format!("{name}-1").parse()?);
    Ok(Signer::new(format!("https://{name}.example").parse()?, key))
}

fn state(task: &str, to: &str) -> Event {
    Event::new("transition").with("task_id", task).with("to", format!("TASK_STATE_{to}"))
}

/// The two checks that an ordinary signed hash chain makes, on a branch that ends in `head`.
fn plain_chain(trust: &Trust, head: &Delivery, next: &Delivery) -> String {
    let is_signed = trust.check(next.clone()).is_ok_and(|checked| checked.author().is_some());
    let is_linked = next.hop().prev() == Some(head.hop().hash());
    let verdict = if is_signed && is_linked { "accept, and C's branch would tell B's story" } else { "reject" };
    let word = |holds| if holds { "holds" } else { "fails" };
    format!("the signature {} and the link {}, so it would {verdict}", word(is_signed), word(is_linked))
}
