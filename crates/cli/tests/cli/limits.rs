//! Each stated limit, just under and far over.
