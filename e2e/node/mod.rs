//! Tests with a real kubelet, where pods matter.

mod environment;
mod install;
mod migration;
mod monitoring;

use serde_json::{Value, json};

use crate::harness::objects::Manifest;

fn script(workload: Value, text: &str) -> Value {
    workload.container(json!({"command": ["sh", "-c", text]}))
}

/// True in a shell that has the link of Service `backend`. The name is ROT13, as hidden as one in an image.
const HAS_LINK: &str = "env | grep -q ^`echo onpxraq_freivpr_ubfg | tr a-z N-ZA-M`=";

/// Keeps kube-proxy from writing rules for a Service that only needs to exist.
fn unproxied(service: Value) -> Value {
    service.with(json!({"metadata": {"labels": {"service.kubernetes.io/service-proxy-name": "none"}}}))
}
