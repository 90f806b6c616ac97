//! Tests with a real kubelet, where pods matter.

mod environment;
mod install;
mod migration;
mod monitoring;

use serde_json::{Value, json};

use crate::harness::objects::Manifest;

/// Makes a workload's container run a shell script.
fn with_script(workload: Value, text: &str) -> Value {
    workload.with_container(json!({"command": ["sh", "-c", text]}))
}

/// This command succeeds in a shell that has the link of Service `backend`. The variable's name is in
/// ROT13, so that it is as hidden from the operator as a name inside an image.
const HAS_LINK: &str = "env | grep -q ^`echo onpxraq_freivpr_ubfg | tr a-z N-ZA-M`=";

/// Keeps kube-proxy from writing rules for a Service that only needs to exist.
fn unproxied(service: Value) -> Value {
    service.with(json!({"metadata": {"labels": {"service.kubernetes.io/service-proxy-name": "none"}}}))
}
