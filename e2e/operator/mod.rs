//! The operator as a process: its set-up, its Lease, and faults of the API server.

mod backups;
mod bad_policies;
mod bad_setup;
mod debug_log;
mod faults;
mod installs;
mod leaders;
mod pod_watch;
mod worst_namespace;
