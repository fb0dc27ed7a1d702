//! What a server does besides answering. Each task is dropped at shutdown, so it must be safe to stop at any wait.

pub(crate) mod reload;

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::app::App;

pub(crate) fn start(app: &Arc<App>, watched: reload::Watched) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    tasks.spawn(watched.run(app.clone()));
    tasks
}
