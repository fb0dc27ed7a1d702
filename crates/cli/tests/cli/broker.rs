//! Deliveries through a real broker.
