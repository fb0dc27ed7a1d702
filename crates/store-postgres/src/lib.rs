//! Hopseal's store on PostgreSQL.
