//! One module for each command.

mod audit;
mod backup;
mod card;
mod checkpoint;
mod cluster;
mod completions;
#[cfg(feature = "nats")]
mod consume;
mod coverage;
mod demo;
mod digest;
mod export;
mod find;
mod findings;
mod forget;
mod held;
mod import;
mod key;
mod keygen;
mod man;
mod merge;
mod migrate;
mod peer;
mod prove;
mod proxy;
#[cfg(feature = "nats")]
mod publish;
mod reconcile;
mod reindex;
mod report;
mod retention;
mod serve;
mod show;
mod sign;
mod since;
mod task;
mod token;
mod trust;
mod verify;

use anyhow::Result;

use crate::Exit;
use crate::context::Context;
use crate::out::Out;

impl Command {
    /// Whether it serves others until it is stopped.
    pub(crate) fn uses_every_core(&self) -> bool {
        match self {
            Self::Serve(_) => true,
            Self::Proxy(arguments) => !arguments.check,
            #[cfg(feature = "nats")]
            Self::Consume(_) => true,
            _ => false,
        }
    }
}

macro_rules! commands {
    ($($(#[$only:meta])? $variant:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        pub(crate) enum Command {
            $($(#[$only])? $variant($module::Arguments),)*
        }

        impl Command {
            pub(crate) async fn run(self, context: &Context, out: &mut Out) -> Result<Exit> {
                match self {
                    $($(#[$only])? Self::$variant(arguments) => Box::pin($module::run(arguments, context, out)).await,)*
                }
            }
        }
    };
}

// In the order of `--help`.
commands! {
    Demo => demo,
    Reconcile => reconcile,
    Show => show,
    Report => report,
    Held => held,

    Import => import,
    Task => task,
    Find => find,
    Findings => findings,
    Card => card,
    Digest => digest,
    Forget => forget,

    Keygen => keygen,
    Trust => trust,
    Sign => sign,

    Verify => verify,
    Key => key,
    Checkpoint => checkpoint,
    Export => export,
    Since => since,
    Prove => prove,

    Proxy => proxy,
    Coverage => coverage,

    Serve => serve,
    Token => token,
    Audit => audit,
    Peer => peer,
    Merge => merge,
    Cluster => cluster,
    #[cfg(feature = "nats")]
    Consume => consume,
    #[cfg(feature = "nats")]
    Publish => publish,

    Retention => retention,
    Reindex => reindex,
    Backup => backup,
    Migrate => migrate,

    Completions => completions,
    Man => man,
}
