//! The webhook, called by a real API server.

mod new_workloads;
mod other_tools;
mod other_webhooks;
mod releases;
mod server;
mod warnings;
