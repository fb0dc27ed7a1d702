use anyhow::Result;
use hopseal::{Submitter, Tenant, Timestamp};
use hopseal_server::{Grant, Role, Token};

use crate::Exit;
use crate::context::Context;
use crate::out::{self, Out};

/// Create, list or revoke the service's bearer tokens
#[derive(clap::Args)]
#[command(after_help = "\
Only a hash of each token is stored. A change holds at once, also while a server runs.

Examples:
  hopseal token create --role submit --tenant acme --name orders-queue
  hopseal token create --role admin --tenant '*' --expires 12h
  hopseal token list
  hopseal token revoke orders-queue")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a new token. It can't be shown again
    Create {
        /// submit, read, peer or admin; may be given several times
        #[arg(long, required = true, value_delimiter = ',')]
        role: Vec<Role>,
        /// Where it holds, or * for everywhere; may be given several times
        #[arg(long, required = true)]
        tenant: Vec<Tenant>,
        /// The submitter that its records get. For a peer, the peer's name
        #[arg(long)]
        name: Option<Submitter>,
        /// How long it lasts [default: until it is revoked]
        #[arg(long, value_name = "DURATION")]
        expires: Option<humantime::Duration>,
    },
    /// List the tokens, without their secrets
    List,
    /// Revoke one token by its id, or all that have a name
    Revoke {
        /// A token's id, or a name
        #[arg(value_name = "ID_OR_NAME")]
        token: String,
    },
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let instance = match arguments.action {
        Action::Create { .. } => {
            let mut config = context.config();
            config.trust = context.trust_file()?;
            context.open_or_create(config).await?
        }
        Action::Revoke { .. } if let Some(instance) = context.served_instance() => instance,
        Action::Revoke { .. } => context.open().await?,
        Action::List => context.read().await?,
    };
    let tokens = context.tokens(&instance).await?;
    if matches!(arguments.action, Action::List) {
        tokens.reload().await?;
    }
    match arguments.action {
        Action::Create { role, tenant, name, expires } => {
            let (token, secret) = tokens.create(name, Grant::new(role, tenant), expires.map(Into::into)).await?;
            let mut json = serde_json::to_value(token)?;
            json["token"] = secret.as_str().into();
            out.result(&json, secret)?;
        }
        Action::List if out.json => tokens.list().iter().try_for_each(|token| out.object(token))?,
        Action::List if tokens.list().is_empty() => out::notice("There is no token."),
        Action::List => {
            let header = ["ID", "NAME", "ROLES", "TENANTS", "CREATED", "STATE"];
            out.table(header, tokens.list().iter().map(|token| row(token, instance.now())))?;
        }
        Action::Revoke { token } => {
            for token in tokens.revoke(&token).await? {
                out.result(&token, format_args!("revoked token {} of {}", token.id, token.name))?;
            }
        }
    }
    instance.close().await?;
    Ok(Exit::Done)
}

fn row(token: &Token, now: Timestamp) -> [String; 6] {
    let roles = Vec::from_iter(token.grant.roles.iter().map(Role::to_string)).join(",");
    let tenants = token.grant.tenants.to_string();
    let state = match (token.revoked, token.expires) {
        (Some(revoked), _) => format!("revoked {revoked}"),
        (None, Some(expires)) => format!("{} {expires}", if expires <= now { "expired" } else { "expires" }),
        (None, None) => "valid".to_owned(),
    };
    [token.id.clone(), token.name.to_string(), roles, tenants, token.created.to_string(), state]
}
