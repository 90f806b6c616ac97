//! The chart and the packages, and upgrades from earlier releases.

mod chart;
mod packaging;
mod upgrade;
