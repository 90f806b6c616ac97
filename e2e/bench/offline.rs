//! What needs no cluster: the manifest reader, and the inventory and planner fed directly.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::client::list;
use crate::fixture::{STANDARD, Shape};
use crate::harness::objects::Manifest;
use crate::harness::{binary, run};
use crate::inventory::resource::Resource;
use crate::measure::{mebibytes, quantile, row, scratch, seconds};
use crate::migration::Input;
use crate::migration::budget::ClusterBudget;
use crate::operator::clock::SystemClock;
use crate::operator::telemetry::metrics::Metrics;
use crate::operator::watches::Cache;
use crate::pod_fixture::with_running_pods;
use crate::policy::Settings;
use crate::report::plan;

/// Seconds and peak MiB, the median of three.
fn scan_file(shape: Shape, as_list: bool) -> (f64, f64) {
    let path = scratch("manifests.yaml");
    let mut file = std::io::BufWriter::new(std::fs::File::create(&path).unwrap());
    file.write_all(if as_list { b"apiVersion: v1\nkind: List\nitems:\n" } else { b"" }).unwrap();
    for (namespace, object) in shape.objects() {
        let object = object.with(json!({"metadata": {"namespace": namespace}}));
        let text = if as_list {
            serde_saphyr::to_string(&[object]).unwrap()
        } else {
            format!("---\n{}", serde_saphyr::to_string(&object).unwrap())
        };
        file.write_all(text.as_bytes()).unwrap();
    }
    drop(file);
    let runs = [(); 3].map(|()| {
        let (started, mut peak) = (Instant::now(), 0.0);
        let mut child =
            Command::new(binary()).args(["scan", "-o", "json", "-f"]).arg(&path).stdout(Stdio::null()).spawn().unwrap();
        while let Some(so_far) = mebibytes(child.id(), "VmHWM") {
            peak = so_far;
            std::thread::sleep(Duration::from_millis(2));
        }
        assert!(child.wait().unwrap().success());
        (started.elapsed().as_secs_f64(), peak)
    });
    (quantile(runs.map(|(time, _)| time), 0.5), quantile(runs.map(|(_, peak)| peak), 0.5))
}

pub fn files() {
    let megabytes = std::fs::metadata(binary()).unwrap().len() as f64 / 1e6;
    row("The size of the binary", format!("{megabytes:.1} MB"), "", "25 MB", megabytes < 25.0);
    let (time, peak) = scan_file(STANDARD, false);
    row(
        "`scan -f`, 15,000 objects",
        format!("{time:.2} s, {peak:.0} MiB"),
        "",
        "2 s, 150 MiB",
        time < 2.0 && peak < 150.0,
    );
    let (list_time, peak) = scan_file(STANDARD, true);
    row(
        "The same as one `List`",
        format!("{list_time:.2} s, {peak:.0} MiB"),
        "",
        "2 s, 150 MiB",
        list_time < 2.0 && peak < 150.0,
    );
    let (ten, peak) = scan_file(Shape { namespaces: 1000, ..STANDARD }, false);
    row(
        "`scan -f`, 150,000 objects",
        format!("{ten:.1} s ({:.1} times), {peak:.0} MiB", ten / time),
        "",
        "12 times",
        ten / time <= 12.0,
    );
}

/// In a process of its own, so that memory starts from nothing. Prints seconds, MiB and a scrape's seconds.
pub fn plan_once(shape: Shape, pods_each: usize) {
    let cache = Cache::new(Arc::new(SystemClock));
    let mut budget = ClusterBudget::new(Default::default());
    let (metrics, before) =
        (Metrics::new(cache.clone(), Settings::default()), mebibytes(std::process::id(), "VmRSS").unwrap());
    let (mut time, mut inventory) = (0.0, cache.inventory.write());
    let objects = shape.objects().map(|(namespace, object)| object.with(json!({"metadata": {"namespace": namespace}})));
    for object in objects.flat_map(|object| with_running_pods(object, pods_each)) {
        let resource = Resource::of(object["apiVersion"].text(), object["kind"].text()).unwrap();
        let json = object.to_string();
        time += seconds(|| inventory.apply(resource, list::reduce(resource, json.as_bytes()).unwrap().0, 0));
    }
    let settings = &Settings::default();
    for (name, namespace) in &inventory.namespaces {
        let input = Input::as_stored(&inventory, name, namespace, settings, 0);
        time += seconds(|| {
            let summary = plan(&input).summary;
            budget.update(name, summary.demand.clone());
            cache.summaries.write().insert(name.clone(), Arc::new(summary));
        });
    }
    drop(inventory);
    let memory = mebibytes(std::process::id(), "VmRSS").unwrap() - before;
    println!("{time} {memory} {}", seconds(|| assert!(metrics.encode().unwrap().lines().count() > shape.namespaces)));
}

pub fn planner() {
    let once = |shape: &str| -> Vec<f64> {
        let printed = run(Command::new(std::env::current_exe().unwrap()).arg("--plan").args(shape.split(' ')), "").ok();
        printed.split_whitespace().map(|figure| figure.parse().unwrap()).collect()
    };
    // A shape is the number of namespaces, of Services and Deployments in each, and of pods in each Deployment.
    for (figure, small, large, most_memory) in [
        ("Inventory and planner, ten times the fixture", "100 100 50 0", "1000 100 50 0", None),
        ("Inventory and planner, 10,000 namespaces", "1000 10 5 0", "10000 10 5 0", None),
        ("Inventory and planner, 150,000 pods", "50 100 50 6", "500 100 50 6", Some(64.0)),
    ] {
        // Turn about, so that a slow spell of the machine falls on both.
        let runs = [(); 7].map(|()| [once(small), once(large)]);
        let median = |size: usize| [0, 1, 2].map(|at| quantile(runs.iter().map(|run| run[size][at]), 0.5));
        let ([base_time, base_memory, _], [time, memory, scrape]) = (median(0), median(1));
        let (slower, larger) = (time / base_time, memory / base_memory);
        let measured =
            format!("{time:.2} s ({slower:.1} times), {memory:.0} MiB ({larger:.1} times); `/metrics` {scrape:.3} s");
        let memory_target = most_memory.map(|most| format!("; {most} MiB")).unwrap_or_default();
        let baseline = format!("a tenth: {base_time:.2} s, {base_memory:.1} MiB");
        row(
            figure,
            measured,
            &baseline,
            &format!("10 times, within 10% for noise; 1 s{memory_target}"),
            slower < 11.0 && larger < 11.0 && most_memory.is_none_or(|most| memory <= most) && scrape < 1.0,
        );
    }
}
