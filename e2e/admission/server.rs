//! The webhook as a server: how it treats bad requests, and its certificates.

use std::io::{Read, Write};
use std::net::TcpStream;

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::test_env::{TestEnv, WEBHOOK_FLAG};
use crate::harness::tls::{self, KeyPair, TlsStream};
use crate::harness::{assert_contains, servicelinks, wait_ok, wait_until};

fn start_webhook(name: &str) -> (TestEnv, Operator) {
    let env = TestEnv::new(name);
    let operator = env.start_with_webhook(policy("NextRollout"), "");
    (env, operator)
}

/// The certificates that the API server trusts for the webhook.
fn ca_bundle(env: &TestEnv) -> Vec<u8> {
    let mut configuration = env.get(&format!("MutatingWebhookConfiguration/{}", env.name));
    serde_json::from_value::<ByteString>(configuration["webhooks"][0]["clientConfig"]["caBundle"].take()).unwrap().0
}

/// Sends `body` to the webhook, with a `Content-Length` that need not match it.
fn send(operator: &Operator, ca_bundle: &[u8], body: &str, content_length: usize) -> std::io::Result<TlsStream> {
    let mut stream = tls::connect(&operator.address("webhook-addr"), ca_bundle)?;
    let head = format!("POST /admit HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {content_length}");
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    stream.flush()?;
    Ok(stream)
}

fn read_response(mut stream: TlsStream) -> String {
    let mut response = String::new();
    // The server may close the connection abruptly once it has answered.
    let _ = stream.read_to_string(&mut response);
    response
}

fn post(env: &TestEnv, operator: &Operator, body: &str) -> String {
    read_response(send(operator, &ca_bundle(env), body, body.len()).unwrap())
}

#[track_caller]
fn assert_status(response: &str, status: u16) {
    assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "expected {status}, but got {response:?}");
}

/// Has the webhook review the creation of a Deployment, and returns its response.
fn review(env: &TestEnv, operator: &Operator, object: Value) -> Value {
    let kind = json!({"group": "apps", "version": "v1", "kind": "Deployment"});
    let request = json!({"uid": "u", "kind": kind, "operation": "CREATE", "namespace": env.name, "object": object});
    let response = post(env, operator, &json!({"apiVersion": "admission.k8s.io/v1", "request": request}).to_string());
    let (_, body) = response.split_once("\r\n\r\n").unwrap();
    body.parse::<Value>().unwrap()["response"].take()
}

#[test]
fn a_body_that_is_no_admission_review_is_refused_clearly() {
    let (env, operator) = start_webhook("bad-body");
    let wrong_type = r#"{"apiVersion": "admission.k8s.io/v1", "request": {"uid": 1}}"#;
    for body in ["", "not json", "{}", &"[".repeat(10_000), wrong_type] {
        let response = post(&env, &operator, body);
        assert_status(&response, 400);
        assert_contains(&response, "AdmissionReview");
    }
    env.assert_webhook_answers();
}

#[test]
fn a_body_that_is_too_large_is_refused_unread() {
    let (env, operator) = start_webhook("large-body");
    assert_status(&read_response(send(&operator, &ca_bundle(&env), "", 100 << 20).unwrap()), 413);
    env.assert_webhook_answers();
}

#[test]
fn slow_clients_time_out_and_hold_up_no_other() {
    let (env, operator) = start_webhook("slow-clients");
    let trusted = ca_bundle(&env);
    let unfinished: Vec<_> = (0..8).map(|_| send(&operator, &trusted, "{", 100).unwrap()).collect();
    let _silent = TcpStream::connect(operator.address("webhook-addr")).unwrap();
    env.assert_webhook_answers();
    for stream in unfinished {
        assert_status(&read_response(stream), 408);
    }
}

#[test]
fn an_object_that_cannot_be_read_is_allowed_unchanged() {
    let (env, operator) = start_webhook("unreadable");
    let response = review(&env, &operator, json!({"spec": {"replicas": "many"}}));
    assert_eq!(response, json!({"uid": "u", "allowed": true, "warnings": []}));
}

#[test]
fn an_object_with_unknown_fields_gets_only_the_field_and_the_annotation() {
    let (env, operator) = start_webhook("unknown-fields");
    let mut response = review(&env, &operator, deployment("web").with_pod_spec(json!({"fromTheFuture": 1})));
    let patch: ByteString = serde_json::from_value(response["patch"].take()).unwrap();
    let patch: Value = serde_json::from_slice(&patch.0).unwrap();
    let steps: Vec<_> = patch.items().iter().map(|step| (step["op"].text(), step["path"].text())).collect();
    assert_eq!(steps, [("add", "/spec/template/spec/enableServiceLinks"), ("add", "/metadata/annotations")]);
}

#[test]
fn certificates_are_shared_and_renewed_under_load_with_no_failed_call() {
    let env = TestEnv::new("renewal");
    let flags = "--leader-elect --webhook-cert-lifetime 48s";
    let leader = env.start_with_webhook(policy("NextRollout"), flags);
    let proxy = env.another_proxy();
    let standby = env.spawn_operator_at(&proxy.url, &format!("{WEBHOOK_FLAG} {flags}")).wait_until_ready();
    standby.wait_for_metric_above("webhook_certificate_expiry", 0.0);
    let first_expiry = leader.metric("webhook_certificate_expiry").unwrap();
    // The API server connects anew after each change of the bundle, and the test does for each call.
    let call_both_replicas = || {
        env.assert_webhook_answers();
        for replica in [&leader, &standby] {
            assert_status(&post(&env, replica, ""), 400);
        }
        jiff::Timestamp::now().as_second() as f64
    };
    wait_until(&format!("the time to pass {first_expiry}"), call_both_replicas, |now| *now > first_expiry + 1.0);
    let expiry = standby.metric("webhook_certificate_expiry");
    assert!(expiry > Some(first_expiry), "{expiry:?} is not after {first_expiry}");
}

#[test]
fn the_operator_refuses_to_start_without_its_certificate_files() {
    let env = TestEnv::new("no-cert-files");
    let flags = format!("{WEBHOOK_FLAG} --webhook-cert-dir {}", env.cluster.dir.join("absent").display());
    let kubeconfig = env.kubeconfig(&env.proxy.url);
    let refusal =
        servicelinks(&format!("run --admin-addr 127.0.0.1:0 {flags} --kubeconfig {}", kubeconfig.display()), "");
    assert_eq!(refusal.code, 2, "{refusal:?}");
    assert_contains(&refusal.stderr, "tls.crt");
}

#[test]
fn certificate_files_are_reloaded_once_both_have_changed() {
    let env = TestEnv::new("cert-dir");
    let dir = env.cluster.dir.join("cert-dir");
    std::fs::create_dir(&dir).unwrap();
    let (old, new) = (KeyPair::generate(), KeyPair::generate());
    std::fs::write(dir.join("tls.crt"), &old.certificate).unwrap();
    std::fs::write(dir.join("tls.key"), &old.key).unwrap();
    let operator = env.start_operator(&format!("{WEBHOOK_FLAG} --webhook-cert-dir {}", dir.display()));
    env.install_webhook(&operator);

    std::fs::write(dir.join("tls.crt"), &new.certificate).unwrap();
    wait_until(
        "a warning about the mismatch",
        || operator.warnings(""),
        |warnings| warnings.iter().any(|warning| warning.contains("can't be used")),
    );
    send(&operator, old.certificate.as_bytes(), "", 0).expect("half of a new pair leaves the old one in service");
    std::fs::write(dir.join("tls.key"), &new.key).unwrap();
    wait_ok("the new pair to be served", || send(&operator, new.certificate.as_bytes(), "", 0));
    env.proxy.assert_no_calls(|call| call.url.contains("/secrets"));
}
