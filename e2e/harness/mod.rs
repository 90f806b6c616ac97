//! Real clusters, and an operator in one, for the tests, the demo and the benchmark. Calls block,
//! and panic on anything unexpected.

pub mod cluster;
pub mod objects;
pub mod operator;
pub mod proxy;
pub mod scene;
pub mod stand_in;

use std::fmt::Debug;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Far beyond what any wait needs, so that a slow machine fails no test.
const PATIENCE: Duration = Duration::from_secs(180);

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Cargo puts it one folder above a test, an example or a benchmark.
pub fn binary() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("servicelinks")
}

/// The path of one public application's manifests, in the folder that `SERVICELINKS_CORPUS` names.
pub fn corpus(application: &str) -> String {
    let root = std::env::var("SERVICELINKS_CORPUS").expect("this test needs SERVICELINKS_CORPUS; see CONTRIBUTING.md");
    format!("{root}/manifests/{application}")
}

/// Polls until what `look` sees is what `is_done` wants, and returns that.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, is_done: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let seen = look();
        if is_done(&seen) {
            return seen;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}; last saw {seen:?}");
        std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_millis(250)));
    }
}

#[track_caller]
pub fn wait(what: &str, look: impl FnMut() -> bool) {
    until(what, look, |is_so| *is_so);
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub fn run(command: &mut Command, input: &str) -> Ran {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_string());
    std::thread::spawn(move || stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
}

/// Runs the product; `arguments` are split at spaces.
pub fn servicelinks(arguments: &str, input: &str) -> Ran {
    run(Command::new(binary()).current_dir(root()).args(arguments.split(' ')), input)
}

/// One of the programs that `cluster/fetch` provides.
pub fn tool(name: &str) -> Command {
    static FOLDER: LazyLock<String> =
        LazyLock::new(|| run(&mut Command::new(root().join("e2e/cluster/fetch")), "").ok());
    let mut command = Command::new(Path::new(FOLDER.trim()).join(name));
    command.current_dir(root());
    command
}

pub fn signal(pid: u32, name: &str) {
    run(Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]), "").ok();
}

/// A plain HTTP GET on loopback: the status and the body.
pub fn http_get(address: &str, path: &str) -> Option<(u16, String)> {
    let mut stream = std::net::TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(30))).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let answer = std::io::read_to_string(stream).ok()?;
    Some((answer.split(' ').nth(1)?.parse().ok()?, answer.split_once("\r\n\r\n")?.1.into()))
}
