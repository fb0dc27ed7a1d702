//! Commands on a real PostgreSQL server.
