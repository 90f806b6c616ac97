//! Tables of named cases. The controller's simulator searches for the cases that nobody thought of.

mod admission;
mod exposure;
mod given_up_intents;
mod operator;
mod pods;
mod probation;
mod schedule;
pub mod setup;
mod states;
mod transitions;
mod verdict;
