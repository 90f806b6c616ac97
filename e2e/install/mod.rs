//! The chart and the packages, and upgrades from earlier releases.

mod chart;
mod crds;
mod defaults;
mod ledgers;
mod packaging;
mod upgrade;
