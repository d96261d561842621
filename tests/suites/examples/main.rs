//! The examples, run as real processes that share a Redis and a database.

mod auction;
mod browser;
mod draining;
mod flash_sale;
mod idempotency;
mod nightly_job;
mod outbox;
mod partitions;
mod password_reset;
mod reposts;
mod seats;
mod settings;
mod support;
mod transfer;
mod wallet;
mod webhook;
