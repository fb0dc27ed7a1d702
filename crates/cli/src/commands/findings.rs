use anyhow::Result;
use hopseal::a2a::findings::{Finding, Rate, Thresholds};
use hopseal::{Tenant, Timestamp};
use hopseal_api::Limit;
use hopseal_api::tasks::ListFindings;

use crate::Exit;
use crate::context::Context;
use crate::out::{self, Out};

/// List defects, bursts, stripped cards and other findings
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if there is a finding. It reads the whole log, so new thresholds apply to old traffic too.

Examples:
  hopseal findings
  hopseal findings --tenant acme --auth-failures 5/30s --since 2027-01-01")]
pub(crate) struct Arguments {
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<Tenant>,
    /// Only those from this time on
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// So many new tasks by one principal in so long are a burst
    #[arg(long, value_name = "COUNT/TIME", default_value_t = Thresholds::default().creations)]
    creations: Rate,
    /// The same for cancellations, refused ones included
    #[arg(long, value_name = "COUNT/TIME", default_value_t = Thresholds::default().cancellations)]
    cancellations: Rate,
    /// The same for failed authentications
    #[arg(long, value_name = "COUNT/TIME", default_value_t = Thresholds::default().authentication_failures)]
    auth_failures: Rate,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let Arguments { tenant, since, creations, cancellations, auth_failures } = arguments;
    let mut request = ListFindings {
        tenant,
        since,
        creations: Some(creations),
        cancellations: Some(cancellations),
        auth_failures: Some(auth_failures),
        limit: Limit::MAX,
        ..ListFindings::default()
    };
    let api = context.reader_of(request.tenant.as_ref()).await?;
    let spinner = out::spinner("reading the log");
    let mut findings = Vec::new();
    loop {
        let page = api.call(request.clone()).await?;
        findings.extend(page.items);
        request.after = page.next;
        if request.after.is_none() {
            break;
        }
    }
    findings.sort();
    spinner.finish_and_clear();
    let exit = Exit::finding_if(!findings.is_empty());
    if findings.is_empty() {
        out::notice("No findings.");
    } else if out.json {
        findings.iter().try_for_each(|finding| out.object(finding))?;
    } else {
        let row = |Finding { at, kind, tenant, agent, task_id, principal, description, .. }| {
            let [agent, task, principal] = [agent, task_id, principal].map(|text| text.unwrap_or_else(|| "-".into()));
            [at.to_string(), kind.to_string(), tenant, agent, task, principal, description]
        };
        out.table(["TIME", "KIND", "TENANT", "AGENT", "TASK", "PRINCIPAL", "WHAT"], findings.into_iter().map(row))?;
    }
    Ok(exit)
}
