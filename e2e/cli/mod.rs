//! The commands, as a user runs them.

mod connecting;
mod corpus;
mod env;
mod limits;
mod next_steps;
mod plan;
mod pretty_lists;
mod scan_ci;
mod scan_cluster;
mod scan_files;
mod scan_findings;
mod scan_patches;
mod scan_table;
mod status;
