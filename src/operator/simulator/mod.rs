//! Runs the real passes and the real planner against a simulated cluster, on a virtual clock.
//!
//! `scenarios/` tells named stories through `Scenario`. `histories.rs` tells random ones through `World`.

mod api_server;
mod cluster;
mod histories;
mod manifests;
mod modes;
mod objects;
mod operator;
mod pod;
mod promises;
mod scenario;
mod scenarios;
mod workload;
mod world;
