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

/// Which process runs a command.
pub(crate) enum Home {
    /// The server that holds the data folder, or else this one.
    Folder,
    /// This one.
    Here,
    /// This one, on every core and until it is stopped.
    Service,
}

impl Command {
    pub(crate) fn home(&self) -> Home {
        match self {
            Self::Serve(_) => Home::Service,
            Self::Proxy(arguments) if !arguments.check => Home::Service,
            Self::Card(_) | Self::Demo(_) | Self::Keygen(_) | Self::Sign(_) => Home::Here,
            Self::Completions(_) | Self::Man(_) => Home::Here,
            #[cfg(feature = "nats")]
            Self::Publish(_) => Home::Here,
            // An auditor's check mustn't be left to the server that is audited.
            Self::Verify(arguments) if arguments.bundle.is_some() => Home::Here,
            Self::Digest(arguments) if arguments.check.is_some() => Home::Here,
            Self::Report(arguments) if arguments.bundle.is_some() => Home::Here,
            Self::Prove(prove::Arguments { action: prove::Action::Check { .. } }) => Home::Here,
            _ => Home::Folder,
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
