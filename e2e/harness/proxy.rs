//! A loopback proxy between one operator and the real API server. It counts requests, and can
//! fail, hang or swallow them, and delay or cut watches.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::RUNTIME;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub url: String,
    pub body: Value,
    /// The API server's answer; 0 if the request never reached it.
    pub code: u16,
}

impl Call {
    /// The Lease and dry runs aside.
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

    /// A first patch: one that changes a template.
    pub fn is_restart(&self) -> bool {
        self.is_workload_write() && self.body["spec"].is_object()
    }

    pub fn name(&self) -> &str {
        self.url.split('?').next().unwrap().rsplit('/').next().unwrap()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    Fail(u16),
    /// Never forwarded, never answered.
    Hang,
    /// Forwarded, but never answered.
    Swallow,
}

type Rule = Box<dyn FnMut(&Call) -> Fault + Send>;

struct Shared {
    upstream: kube::Client,
    calls: Mutex<Vec<Call>>,
    rule: Mutex<Rule>,
    /// Watches whose URL has this in it get no events for now.
    delayed: watch::Sender<Option<&'static str>>,
    cut: watch::Sender<()>,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
}

impl Proxy {
    /// `upstream` has the credentials that requests go on with.
    pub fn start(upstream: kube::Client) -> Self {
        let rule: Mutex<Rule> = Mutex::new(Box::new(|_| Fault::None));
        let shared = Arc::new(Shared {
            upstream,
            calls: Mutex::default(),
            rule,
            delayed: Default::default(),
            cut: Default::default(),
        });
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let proxy = Self { url, shared };
        proxy.serve(listener);
        proxy
    }

    pub fn serve(&self, listener: tokio::net::TcpListener) {
        let listener = axum::serve::ListenerExt::tap_io(listener, |socket| drop(socket.set_nodelay(true)));
        RUNTIME.spawn(
            axum::serve(listener, axum::Router::new().fallback(forward).with_state(self.shared.clone())).into_future(),
        );
    }

    /// The rule sees each request before the API server does, and may block.
    pub fn set(&self, rule: impl FnMut(&Call) -> Fault + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    pub fn delay_watches(&self, of: Option<&'static str>) {
        self.shared.delayed.send_replace(of);
    }

    pub fn cut_watches(&self) {
        self.shared.cut.send_replace(());
    }

    pub fn heal(&self) {
        self.set(|_| Fault::None);
        self.delay_watches(None);
    }

    pub fn calls(&self, wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
        self.shared.calls.lock().iter().filter(|call| wanted(call)).cloned().collect()
    }

    /// The workloads whose templates were changed, in order.
    pub fn restarts(&self) -> Vec<String> {
        self.calls(|call| call.is_restart() && call.code == 200).iter().map(|call| call.name().into()).collect()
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
        code: 0,
    };
    let mut cut = shared.cut.subscribe();
    // In a task of its own, so that a write is counted even if its sender dies meanwhile.
    let (inner, sent) = (shared.clone(), call.clone());
    let exchange = tokio::task::spawn_blocking(move || {
        let fault = (inner.rule.lock())(&sent);
        let send = || RUNTIME.block_on(inner.upstream.send(Request::from_parts(head, body.to_vec().into()))).ok();
        let answer = matches!(fault, Fault::None | Fault::Swallow).then(send).flatten();
        inner.calls.lock().push(Call { code: answer.as_ref().map_or(0, |answer| answer.status().as_u16()), ..sent });
        (fault, answer)
    });
    let (head, body) = match exchange.await.unwrap() {
        (Fault::Hang | Fault::Swallow, _) => std::future::pending().await,
        // As the API server does it: inside the stream.
        (Fault::Fail(410), _) => {
            return format!("{}\n", json!({"type": "ERROR", "object": failure(410)})).into_response();
        }
        (Fault::Fail(code), _) => {
            return (http::StatusCode::from_u16(code).unwrap(), failure(code).to_string()).into_response();
        }
        (_, None) => return (http::StatusCode::BAD_GATEWAY, failure(502).to_string()).into_response(),
        (_, Some(answer)) => answer.into_parts(),
    };
    let is_watch = call.is_watch();
    let frames = body.into_data_stream().then(move |frame| {
        let (mut delayed, url) = (shared.delayed.subscribe(), call.url.clone());
        async move {
            let _ = delayed.wait_for(|of| !is_watch || of.is_none_or(|of| !url.contains(of))).await;
            frame
        }
    });
    let end = async move { if is_watch { drop(cut.changed().await) } else { std::future::pending().await } };
    Response::from_parts(head, Body::from_stream(frames.take_until(end)))
}
