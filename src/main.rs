//! servicelinks: shows what Kubernetes service links cost, and turns them off without breaking a
//! workload. `docs/architecture.md` says what each module may import.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod api;
mod checks;
mod cli;
mod client;
mod health;
mod images;
mod ingest;
mod inventory;
mod links;
mod manifests;
mod migration;
mod operator;
mod policy;
mod report;
#[cfg(test)]
mod tests;

fn main() -> std::process::ExitCode {
    cli::main()
}

/// Property tests run the same cases every time. `PROPTEST_CASES` asks for more of them.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(20_260_101);
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |asked| asked.parse().unwrap());
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
