//! [`State`], on connections of its own.

use async_trait::async_trait;
use hopseal_store::{Entry, MAX_KEY_LEN, State, StoreError, rules};

use crate::PostgresStore;
use crate::connection::parameters;

#[async_trait]
impl State for PostgresStore {
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let sql = "SELECT (SELECT value FROM hopseal.state WHERE key = $1)";
        self.answer(&self.query(&self.state, sql, parameters![key.to_vec()]).await?)
    }

    async fn scan(&self, prefix: &[u8]) -> Result<Vec<Entry>, StoreError> {
        let sql = "SELECT key, value FROM hopseal.state WHERE key BETWEEN $1 AND $2 ORDER BY key";
        let last = [prefix, &[u8::MAX; MAX_KEY_LEN]].concat();
        let rows = self.query(&self.state, sql, parameters![prefix.to_vec(), last]).await?;
        rows.iter().map(|row| Ok((self.column(row, 0)?, self.column(row, 1)?))).collect()
    }

    async fn compare_and_swap(
        &self,
        key: &[u8],
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool, StoreError> {
        rules::check_key(key)?;
        let parameters = parameters![key.to_vec(), expected.map(<[u8]>::to_vec), new.map(<[u8]>::to_vec)];
        self.answer(&self.query(&self.state, "CALL hopseal.swap($1, $2, $3, NULL)", parameters).await?)
    }
}
