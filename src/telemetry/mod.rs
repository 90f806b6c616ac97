//! Metrics, health and logs.

pub mod board;
mod gauges;
pub mod metrics;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::metrics::Metrics;
use crate::cluster::Cluster;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

/// Only our own lines are logged: the client's would repeat each failure that we report once.
pub fn log_to_stderr(format: LogFormat, level: LevelFilter) {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
        LogFormat::Text => lines.boxed(),
    };
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("servicelinks", level)).init();
}

/// `/metrics`, `/healthz` and `/readyz`. A replica that has listed once stays ready through an
/// outage of the API server, since it can still answer admission.
pub fn routes(metrics: Arc<Metrics>, cluster: Arc<Cluster>) -> Router {
    let ready = async move || match cluster.trouble() {
        _ if cluster.has_listed() => (StatusCode::OK, "ok\n".into()),
        Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", trouble.message)),
        None => (StatusCode::SERVICE_UNAVAILABLE, "still listing\n".into()),
    };
    let scrape = async move || {
        let text = metrics.encode().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).route("/metrics", get(scrape))
}
