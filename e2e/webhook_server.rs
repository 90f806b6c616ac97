//! The webhook as a server: bad requests, and its certificates.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use k8s_openapi::ByteString;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

use crate::admission::{WEBHOOK, admitting};
use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::scene::Scene;
use crate::harness::{RUNTIME, servicelinks, wait};

/// A certificate for loopback, and its key.
fn self_signed() -> (String, String) {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_string()]).unwrap();
    (pair.cert.pem(), pair.signing_key.serialize_pem())
}

/// Serves someone else's webhook on loopback, and returns its `clientConfig`.
#[expect(deprecated, reason = "the default provider is the only one linked")]
pub fn serve_tls(routes: axum::Router) -> Value {
    let (certificate, key) = self_signed();
    let (chain, key) = (
        vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()],
        PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
    );
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(
        rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap(),
    ));
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(socket).await else { continue };
            let service = hyper_util::service::TowerToHyperService::new(routes.clone());
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(hyper_util::rt::TokioIo::new(stream), service),
            );
        }
    });
    json!({"url": url, "caBundle": ByteString(certificate.into())})
}

fn bundle(scene: &Scene) -> Vec<u8> {
    let configuration = scene.get(&format!("MutatingWebhookConfiguration/{}", scene.name));
    serde_json::from_value::<ByteString>(configuration["webhooks"][0]["clientConfig"]["caBundle"].clone()).unwrap().0
}

type Tls = rustls::StreamOwned<rustls::ClientConnection, TcpStream>;

/// Sends `body` to /admit, announcing `length` bytes.
#[expect(deprecated, reason = "the default provider is the only one linked")]
fn post(operator: &Operator, trusted: &[u8], body: &str, length: usize) -> std::io::Result<Tls> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trusted).flatten());
    let config = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let connection = rustls::ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap()).unwrap();
    let mut stream = Tls::new(connection, TcpStream::connect(operator.address("webhook-addr"))?);
    stream.write_all(
        format!("POST /admit HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
            .as_bytes(),
    )?;
    stream.flush().map(|()| stream)
}

fn answer(mut stream: Tls) -> String {
    let mut text = String::new();
    let _ = stream.read_to_string(&mut text);
    text
}

#[test]
fn a_bad_request_is_refused_clearly_and_disturbs_no_other() {
    let scene = Scene::new("bad-requests");
    let operator = admitting(&scene, policy("NextRollout"), "");
    let trusted = bundle(&scene);
    let slow: Vec<_> = (0..8).map(|_| post(&operator, &trusted, "{", 100).unwrap()).collect();
    let _silent = TcpStream::connect(operator.address("webhook-addr")).unwrap();
    assert!(scene.webhook_answers());
    let ask = |body: &str| answer(post(&operator, &trusted, body, body.len()).unwrap());
    for body in
        ["", "not json", "{}", &"[".repeat(10_000), r#"{"apiVersion": "admission.k8s.io/v1", "request": {"uid": 1}}"#]
    {
        let said = ask(body);
        assert!(said.starts_with("HTTP/1.1 400") && said.contains("AdmissionReview"), "{said}");
    }
    assert!(answer(post(&operator, &trusted, "", 100 << 20).unwrap()).starts_with("HTTP/1.1 413"));
    assert!(slow.into_iter().map(answer).all(|said| said.starts_with("HTTP/1.1 408")));

    // An object that we can't read goes through, and one with fields from the future gets only our two.
    let review = |object: Value| {
        let kind = json!({"group": "apps", "version": "v1", "kind": "Deployment"});
        let request =
            json!({"uid": "u", "kind": kind, "operation": "CREATE", "namespace": scene.name, "object": object});
        let said = ask(&json!({"apiVersion": "admission.k8s.io/v1", "request": request}).to_string());
        said.split_once("\r\n\r\n").unwrap().1.parse::<Value>().unwrap()["response"].take()
    };
    assert_eq!(review(json!({"spec": {"replicas": "many"}})), json!({"uid": "u", "allowed": true, "warnings": []}));
    let patch: ByteString =
        serde_json::from_value(review(deployment("web").pod(json!({"fromTheFuture": 1})))["patch"].take()).unwrap();
    let patch: Value = serde_json::from_slice(&patch.0).unwrap();
    let steps: Vec<_> = patch.items().iter().map(|step| (step["op"].text(), step["path"].text())).collect();
    assert_eq!(steps, [("add", "/spec/template/spec/enableServiceLinks"), ("add", "/metadata/annotations")]);
}

#[test]
fn certificates_are_shared_and_renewed_under_load_with_no_failed_call() {
    let scene = Scene::new("renewal");
    let flags = "--leader-elect --webhook-cert-lifetime 24s";
    let (leader, proxy) = (admitting(&scene, policy("NextRollout"), flags), scene.another_proxy());
    let standby = scene.spawn_at(&proxy.url, &format!("{WEBHOOK} {flags}")).ready();
    wait("the standby's certificate", || standby.metric("webhook_certificate_expiry") > Some(0.0));
    let first_expiry = leader.metric("webhook_certificate_expiry").unwrap();
    wait("the first certificate to expire", || {
        // Each change of the bundle makes the API server connect anew; so does each of our own calls.
        assert!(scene.webhook_answers());
        for replica in [&leader, &standby] {
            assert!(answer(post(replica, &bundle(&scene), "", 0).unwrap()).starts_with("HTTP/1.1 400"));
        }
        jiff::Timestamp::now().as_second() as f64 > first_expiry + 1.0
    });
    assert!(standby.metric("webhook_certificate_expiry") > Some(first_expiry));
}

#[test]
fn certificate_files_are_reloaded_when_they_change() {
    let scene = Scene::new("cert-dir");
    let dir = scene.cluster.dir.join("cert-dir");
    let flags = format!("{WEBHOOK} --webhook-cert-dir {}", dir.display());
    let refusal = servicelinks(
        &format!("run --admin-addr 127.0.0.1:0 {flags} --kubeconfig {}", scene.kubeconfig(&scene.proxy.url).display()),
        "",
    );
    assert!(refusal.code == 2 && refusal.err.contains("tls.crt"), "{refusal:?}");

    std::fs::create_dir(&dir).unwrap();
    let [old, new] = [self_signed(), self_signed()];
    std::fs::write(dir.join("tls.crt"), &old.0).and(std::fs::write(dir.join("tls.key"), &old.1)).unwrap();
    let operator = scene.start(&flags);
    scene.route_webhook(&operator);
    std::fs::write(dir.join("tls.crt"), &new.0).unwrap();
    wait("the mismatch to be said", || !operator.warnings("can't be used").is_empty());
    post(&operator, old.0.as_bytes(), "", 0).expect("half of a new pair leaves the old one in service");
    std::fs::write(dir.join("tls.key"), &new.1).unwrap();
    wait("the new pair", || post(&operator, new.0.as_bytes(), "", 0).is_ok());
    assert!(scene.proxy.calls(|call| call.url.contains("/secrets")).is_empty());
}
