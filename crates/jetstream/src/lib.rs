//! Hopseal's consumer and publisher for NATS JetStream.
