use anyhow::Result;
use hopseal::{Submitter, Tenant, Timestamp};
use hopseal_api::Role;
use hopseal_api::instance::GetInstance;
use hopseal_api::tokens::{CreateToken, ListTokens, RevokeToken, Token};

use crate::Exit;
use crate::context::{Context, IfMissing};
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
    match arguments.action {
        Action::Create { role, tenant, name, expires } => {
            let expires_in = expires.map(|life| life.as_millis().div_ceil(1000).try_into().unwrap_or(u64::MAX));
            let request = CreateToken { name, roles: role, tenants: tenant, expires_in };
            let token = context.writer(IfMissing::Create).await?.call_and_close(request).await?;
            out.result(&token, &token.secret)?;
        }
        Action::List => list(context, out).await?,
        Action::Revoke { token: id } => {
            let api = context.writer(IfMissing::Fail).await?;
            api.call(RevokeToken { id: id.clone() }).await?;
            // A token that has revoked itself can no longer ask which tokens those were.
            let Ok(tokens) = api.call(ListTokens {}).await else {
                out::notice(format_args!("Revoked {id}."));
                return Ok(Exit::Done);
            };
            for token in tokens.items.iter().filter(|token| token.id == id || token.name.as_str() == id) {
                out.result(token, format_args!("revoked token {} of {}", token.id, token.name))?;
            }
            api.close().await?;
        }
    }
    Ok(Exit::Done)
}

async fn list(context: &Context, out: &mut Out) -> Result<()> {
    let api = context.reader().await?;
    let tokens = api.call(ListTokens {}).await?.items;
    if out.json {
        return tokens.iter().try_for_each(|token| out.object(token));
    }
    if tokens.is_empty() {
        out::notice("There is no token.");
        return Ok(());
    }
    let now = api.call(GetInstance {}).await?.now;
    out.table(["ID", "NAME", "ROLES", "TENANTS", "CREATED", "STATE"], tokens.iter().map(|token| row(token, now)))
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
