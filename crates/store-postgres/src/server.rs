//! One host of a URL: logging in to it, and noticing when it stops answering.
//!
//! TCP doesn't notice a frozen server, whose kernel still acknowledges packets. A timeout can't tell one from a long
//! statement. So a waiting call fails once the server answers nothing at all, not even a new connection.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use deadpool_postgres::ClientWrapper;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_postgres::config::SslMode;
use tokio_postgres::{Config, NoTls};

use crate::failure::Failure;
use crate::pooler;
use crate::tls::Tls;

/// How long a server may be quiet, while a call waits for it, before it is pinged.
const QUIET_LIMIT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(1);

/// Boxed, since the driver's future is large and every call's future would contain it.
type Login<'a> = Pin<Box<dyn Future<Output = Result<ClientWrapper, tokio_postgres::Error>> + Send + 'a>>;

pub(crate) struct Server {
    config: Config,
    tls: Tls,
    last_answer: watch::Sender<Instant>,
    /// Locked by the one call that pings on behalf of all.
    pinging: Mutex<()>,
    /// Alive while a connection is open that dates from the last check of the pool mode. A pooler that restarts in
    /// another mode closes them all, so the next login checks again.
    session_mode: Mutex<Weak<()>>,
}

impl Server {
    pub(crate) fn new(config: Config, tls: Tls) -> Self {
        let last_answer = watch::Sender::new(Instant::now());
        Self { config, tls, last_answer, pinging: Mutex::default(), session_mode: Mutex::default() }
    }

    /// Opens a session that no other client shares, and runs `setup` in it.
    pub(crate) async fn open_session(&self, setup: &str) -> Result<ClientWrapper, Failure> {
        let opening = async {
            let client = self.log_in_unshared().await?;
            client.batch_execute(setup).await?;
            Ok(client)
        };
        // The driver's own timeout doesn't cover a server that accepts the connection and then says nothing.
        let outcome = within(self.login_limit(), opening).await;
        outcome.inspect(|_| self.note_answer())
    }

    /// Runs a job on one of this server's connections, unless the server goes silent first.
    pub(crate) async fn watch<T>(&self, job: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let outcome = tokio::select! {
            biased;
            outcome = job => outcome,
            failure = self.silence() => Err(failure),
        };
        match outcome {
            Err(Failure::Unavailable(_)) => {}
            Err(Failure::Pooled) => *self.session_mode.lock().await = Weak::new(),
            _ => self.note_answer(),
        }
        outcome
    }

    /// Whether it has answered nothing lately.
    pub(crate) fn is_quiet(&self) -> bool {
        self.last_answer.borrow().elapsed() >= QUIET_LIMIT
    }

    fn note_answer(&self) {
        self.last_answer.send_replace(Instant::now());
    }

    fn login_limit(&self) -> Duration {
        self.config.get_connect_timeout().unwrap_or(&QUIET_LIMIT).saturating_mul(2)
    }

    /// Returns only once the server has been quiet and has then answered no ping.
    async fn silence(&self) -> Failure {
        let started = Instant::now();
        let mut answers = self.last_answer.subscribe();
        loop {
            let quiet_since = started.max(*answers.borrow_and_update());
            sleep_until(quiet_since + QUIET_LIMIT).await;
            tokio::select! {
                biased;
                _ = answers.changed() => {}
                () = sleep(self.login_limit()) => break,
                () = self.ping_until_answered() => {}
            }
        }
        let waited = QUIET_LIMIT.saturating_add(self.login_limit()).as_secs();
        Failure::Unavailable(format!("it has answered nothing for {waited} s, not even a new connection"))
    }

    async fn ping_until_answered(&self) {
        let _turn = self.pinging.lock().await;
        while !self.ping().await {
            sleep(PING_INTERVAL).await;
        }
        self.note_answer();
    }

    /// Whether PostgreSQL itself answers a new connection. A refusal, such as "too many clients", is an answer.
    async fn ping(&self) -> bool {
        let Ok(login) = self.log_in(Arc::default()) else { return false };
        match async { login.await?.batch_execute("SELECT 1").await }.await {
            Ok(()) => true,
            // Class 08 is how a pooler says that it can't reach the server.
            Err(error) => error.code().is_some_and(|state| !state.code().starts_with("08")),
        }
    }

    async fn log_in_unshared(&self) -> Result<ClientWrapper, Failure> {
        let mut checked = self.session_mode.lock().await;
        if let Some(check) = checked.upgrade() {
            drop(checked);
            return Ok(self.log_in(check)?.await?);
        }
        let check = Arc::new(());
        let client = self.log_in(check.clone())?.await?;
        pooler::require_session_mode(&client, self.log_in(Arc::default())?, self.login_limit() / 2).await?;
        *checked = Arc::downgrade(&check);
        Ok(client)
    }

    /// Fails at once if the TLS files can't be used. The connection keeps `check` alive until it closes.
    fn log_in(&self, check: Arc<()>) -> Result<Login<'_>, Failure> {
        if self.config.get_ssl_mode() == SslMode::Disable {
            return Ok(Box::pin(async {
                let (client, connection) = self.config.connect(NoTls).await?;
                Ok(ClientWrapper::new(client, tokio::spawn(drive(connection, check))))
            }));
        }
        let tls = self.tls.connector().map_err(Failure::Misconfigured)?;
        Ok(Box::pin(async {
            let (client, connection) = self.config.connect(tls).await?;
            Ok(ClientWrapper::new(client, tokio::spawn(drive(connection, check))))
        }))
    }
}

async fn drive(connection: impl Future, _check: Arc<()>) {
    // A connection's failure reaches the calls that use it.
    let _ = connection.await;
}

pub(crate) async fn within<T>(limit: Duration, job: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = |_| Failure::Unavailable(format!("it gave no answer within {} s", limit.as_secs()));
    timeout(limit, job).await.map_err(late)?
}
