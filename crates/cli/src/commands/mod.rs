//! One module for each command.

mod checkpoint;
mod demo;
mod export;
mod held;
mod key;
mod keygen;
mod prove;
mod reconcile;
mod reindex;
mod retention;
mod show;
mod sign;
mod since;
mod trust;
mod verify;

use anyhow::Result;

use crate::Exit;
use crate::context::Context;
use crate::out::Out;

macro_rules! commands {
    ($($variant:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        pub(crate) enum Command {
            $($variant($module::Arguments),)*
        }

        impl Command {
            pub(crate) async fn run(self, context: &Context, out: &mut Out) -> Result<Exit> {
                match self {
                    $(Self::$variant(arguments) => Box::pin($module::run(arguments, context, out)).await,)*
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
    Held => held,

    Keygen => keygen,
    Trust => trust,
    Sign => sign,

    Verify => verify,
    Key => key,
    Checkpoint => checkpoint,
    Export => export,
    Since => since,
    Prove => prove,

    Retention => retention,
    Reindex => reindex,
}
