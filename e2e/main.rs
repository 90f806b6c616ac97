//! The product as its users meet it, against real programs: one file for each behaviour.
//! Tests under `node` need root, and are run by `cluster/node-tier`.

#[allow(dead_code, reason = "the demo and the benchmark use the rest")]
mod harness;

mod admission;
mod bad_input;
mod batches;
mod crashes;
mod faults;
mod levels;
mod migration;
mod node;
mod owners;
mod packaging;
mod rollbacks;
mod scan_cluster;
mod scan_files;
mod webhook_server;
