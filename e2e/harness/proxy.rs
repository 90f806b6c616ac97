//! A loopback proxy between one operator and the real API server. It records requests, can fail or
//! hang them or drop their replies, and can delay or cut watches.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use memchr::memmem::Finder;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{RUNTIME, wait_until};

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub url: String,
    pub body: Value,
    pub received_at: Instant,
    /// The status of the API server's answer, if the request reached it.
    pub status: Option<u16>,
}

impl Call {
    /// Renewals of the Lease and dry runs don't count as writes.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.url.contains("/leases") && !self.url.contains("dryRun")
    }

    pub fn is_watch(&self) -> bool {
        self.url.contains("watch=")
    }

    pub fn is_workload_write(&self) -> bool {
        self.is_write()
            && (self.url.starts_with("/apis/apps") || self.url.starts_with("/apis/batch") || self.url.contains("/pods"))
    }

    /// Whether it is a first patch, which changes a pod template.
    pub fn is_restart(&self) -> bool {
        self.is_workload_write() && self.body["spec"].is_object()
    }

    /// Whether it is a write to a workload that changes no template: a second patch, which gives up
    /// the ownership of the field, or the deletion of a pod.
    pub fn is_follow_up(&self) -> bool {
        self.is_workload_write() && !self.is_restart()
    }

    pub fn succeeded(&self) -> bool {
        self.status == Some(200)
    }

    pub fn path(&self) -> &str {
        self.url.split('?').next().unwrap()
    }

    /// The name of the object that it is about.
    pub fn name(&self) -> &str {
        self.path().rsplit('/').next().unwrap()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The request is not forwarded, and is answered with this status.
    Fail(u16),
    /// The request is neither forwarded nor answered.
    Hang,
    /// The request is forwarded, but never answered.
    DropReply,
    /// The request is forwarded, and its answer loses its end.
    CutReply,
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

struct Shared {
    upstream: kube::Client,
    calls: Mutex<Vec<Call>>,
    rule: Mutex<Rule>,
    /// Watches whose URL has this in it get no events for now.
    delayed: watch::Sender<Option<&'static str>>,
    cut: watch::Sender<()>,
    pretty_prints: AtomicBool,
    watched_versions: Mutex<BTreeMap<String, u64>>,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
}

impl Proxy {
    /// `upstream` has the credentials that requests go on with.
    pub fn start(upstream: kube::Client) -> Self {
        let rule: Mutex<Rule> = Mutex::new(Box::new(|_| None));
        let shared = Arc::new(Shared {
            upstream,
            calls: Mutex::default(),
            rule,
            delayed: Default::default(),
            cut: Default::default(),
            pretty_prints: AtomicBool::new(false),
            watched_versions: Mutex::default(),
        });
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let proxy = Self { url, shared };
        proxy.serve(listener);
        proxy
    }

    /// Accepts requests on another socket as well.
    pub fn serve(&self, listener: tokio::net::TcpListener) {
        let listener = axum::serve::ListenerExt::tap_io(listener, |socket| {
            let _ = socket.set_nodelay(true);
        });
        RUNTIME.spawn(
            axum::serve(listener, axum::Router::new().fallback(forward).with_state(self.shared.clone())).into_future(),
        );
    }

    /// Replaces the rule that picks faults. It sees each request before the API server does, and may block.
    pub fn set_rule(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    /// Replaces the rule with one that gives `fault` to every request that matches.
    pub fn inject(&self, fault: Fault, matches: impl Fn(&Call) -> bool + Send + 'static) {
        self.set_rule(move |call| matches(call).then_some(fault));
    }

    /// Holds back the events of the watches whose URL has `part` in it, until `clear_faults`.
    pub fn delay_watches(&self, part: &'static str) {
        self.shared.delayed.send_replace(Some(part));
    }

    pub fn cut_watches(&self) {
        self.shared.cut.send_replace(());
    }

    /// Has the API server indent its answer to every read but a watch, from now on.
    pub fn pretty_print_reads(&self) {
        self.shared.pretty_prints.store(true, Ordering::Relaxed);
    }

    pub fn clear_faults(&self) {
        self.set_rule(|_| None);
        self.shared.delayed.send_replace(None);
    }

    pub fn calls(&self, wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
        self.shared.calls.lock().iter().filter(|call| wanted(call)).cloned().collect()
    }

    /// For the path of each watch, the highest resourceVersion that the watch has passed on or started from.
    pub fn watched_versions(&self) -> BTreeMap<String, u64> {
        self.shared.watched_versions.lock().clone()
    }

    /// Helps to explain a failed test, since the log of an operator that was killed earlier is not shown.
    pub fn print_last_writes(&self) {
        let writes = self.calls(Call::is_write);
        for Call { method, url, body, received_at, status } in &writes[writes.len().saturating_sub(25)..] {
            let ledger = body["ledger"]["entries"].to_string();
            eprintln!("{:.1?} ago: {method} {url} got {status:?}; ledger {ledger:.300}", received_at.elapsed());
        }
    }

    /// Waits until at least `count` requests match.
    #[track_caller]
    pub fn wait_for_calls(&self, what: &str, count: usize, wanted: impl Fn(&Call) -> bool) {
        wait_until(&format!("{count} of {what}"), || self.calls(&wanted), |calls| calls.len() >= count);
    }

    #[track_caller]
    pub fn assert_no_calls(&self, unwanted: impl Fn(&Call) -> bool) {
        let calls = self.calls(unwanted);
        assert!(calls.is_empty(), "unexpected requests: {calls:#?}");
    }

    /// The names of the workloads whose templates were changed, in order.
    pub fn restarts(&self) -> Vec<String> {
        self.calls(|call| call.is_restart() && call.succeeded()).iter().map(|call| call.name().into()).collect()
    }

    #[track_caller]
    pub fn assert_no_restarts(&self) {
        self.assert_no_calls(|call| call.is_restart() && call.succeeded());
    }
}

fn failure(code: u16) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": "Injected", "message": format!("injected {code}")})
}

async fn forward(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else {
        return http::StatusCode::BAD_REQUEST.into_response();
    };
    head.headers.remove("host");
    let call = Call {
        method: head.method.to_string(),
        url: head.uri.to_string(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
        received_at: Instant::now(),
        status: None,
    };
    if shared.pretty_prints.load(Ordering::Relaxed) && call.method == "GET" && !call.is_watch() {
        let separator = if head.uri.query().is_some() { '&' } else { '?' };
        head.uri = format!("{}{separator}pretty=true", head.uri).parse().unwrap();
    }
    let mut cut = shared.cut.subscribe();
    // The exchange has a task of its own, so that a write is recorded even if its sender dies meanwhile.
    let (task_shared, mut record) = (shared.clone(), call.clone());
    let exchange = tokio::task::spawn_blocking(move || {
        let fault = (task_shared.rule.lock())(&record);
        let answer = match fault {
            Some(Fault::Fail(_) | Fault::Hang) => None,
            Some(Fault::DropReply | Fault::CutReply) | None => {
                RUNTIME.block_on(task_shared.upstream.send(Request::from_parts(head, body.to_vec().into()))).ok()
            }
        };
        record.status = answer.as_ref().map(|answer| answer.status().as_u16());
        task_shared.calls.lock().push(record);
        (fault, answer)
    });
    let (fault, answer) = exchange.await.unwrap();
    match fault {
        Some(Fault::Hang | Fault::DropReply) => std::future::pending().await,
        // The API server reports an expired watch inside the stream, under a status of 200.
        Some(Fault::Fail(410)) if call.is_watch() => {
            return format!("{}\n", json!({"type": "ERROR", "object": failure(410)})).into_response();
        }
        Some(Fault::Fail(code)) => {
            return (http::StatusCode::from_u16(code).unwrap(), failure(code).to_string()).into_response();
        }
        Some(Fault::CutReply) | None => {}
    }
    let Some(answer) = answer else {
        return (http::StatusCode::BAD_GATEWAY, failure(502).to_string()).into_response();
    };
    let (head, body) = answer.into_parts();
    if matches!(fault, Some(Fault::CutReply)) {
        let whole = body.collect().await.unwrap().to_bytes();
        return whole.slice(..whole.len() - "]}\n".len()).into_response();
    }
    if !call.is_watch() {
        return Response::from_parts(head, Body::from_stream(body.into_data_stream()));
    }
    let mut progress = WatchProgress::start(shared.clone(), &call.url);
    let frames = body.into_data_stream().then(move |frame| {
        let (mut delayed, url) = (shared.delayed.subscribe(), call.url.clone());
        async move {
            let _ = delayed.wait_for(|part| part.is_none_or(|part| !url.contains(part))).await;
            frame
        }
    });
    let frames = frames.inspect_ok(move |frame| progress.record(frame));
    Response::from_parts(head, Body::from_stream(frames.take_until(async move { cut.changed().await })))
}

/// Keeps one watch's entry in `watched_versions` up to date.
struct WatchProgress {
    shared: Arc<Shared>,
    path: String,
    /// An event is one line, which may come in several frames.
    unfinished_line: Vec<u8>,
}

impl WatchProgress {
    fn start(shared: Arc<Shared>, url: &str) -> Self {
        let (path, query) = url.split_once('?').unwrap();
        let version = query.split('&').find_map(|pair| pair.strip_prefix("resourceVersion=")?.parse().ok());
        shared.watched_versions.lock().insert(path.into(), version.unwrap_or(0));
        Self { shared, path: path.into(), unfinished_line: Vec::new() }
    }

    fn record(&mut self, frame: &[u8]) {
        // Every watch carries the events of all the tests, so they are searched and not parsed.
        static FIELD: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""resourceVersion":""#));
        self.unfinished_line.extend_from_slice(frame);
        let Some(end) = memchr::memrchr(b'\n', &self.unfinished_line) else { return };
        let rest = self.unfinished_line.split_off(end + 1);
        let lines = std::mem::replace(&mut self.unfinished_line, rest);
        let versions = FIELD.find_iter(&lines).filter_map(|start| {
            let value = lines[start + FIELD.needle().len()..].split(|byte| *byte == b'"').next()?;
            str::from_utf8(value).ok()?.parse().ok()
        });
        let mut watched = self.shared.watched_versions.lock();
        let highest = watched.entry(self.path.clone()).or_default();
        *highest = versions.fold(*highest, u64::max);
    }
}
