//! Tests of the product as its users meet it, against real programs. Each folder covers one subject.
//! The script `tiers` runs them, and picks each tier's tests by module.

#[allow(dead_code, reason = "the demo and the benchmark use the rest")]
mod harness;

mod admission;
mod apps;
mod cli;
mod install;
mod manual;
mod migration;
mod node;
mod operator;
