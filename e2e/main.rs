//! Tests of the product as its users meet it, against real programs. Each file covers one behaviour.
//! The tests under `node` need root, and are run by `cluster/node-tier`.

#[allow(dead_code, reason = "the demo and the benchmark use the rest")]
mod harness;

mod admission;
mod admission_warnings;
mod bad_policies;
mod bad_setup;
mod batches;
mod blocked;
mod corpus;
mod crashes;
mod debug_log;
mod env_command;
mod failing;
mod faults;
mod findings;
mod leaders;
mod levels;
mod manual;
mod migration;
mod node;
mod owners;
mod pacing;
mod packaging;
mod pod_watch;
mod policies;
mod pretty_lists;
mod releases;
mod restore;
mod rollbacks;
mod scan_cluster;
mod scan_files;
mod scan_patches;
mod upgrade;
mod verdicts;
mod webhook_server;
