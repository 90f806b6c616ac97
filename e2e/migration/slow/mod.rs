//! Tests that take minutes. Only `make test-all` runs them.

mod controllers;
mod crashes;
