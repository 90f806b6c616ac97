//! Recreates a namespace as an earlier release of the operator left it. `fixtures/upgrade/README.md`
//! describes the recordings.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::cluster::collection;
use super::objects::{Manifest, service_with_ports};
use super::test_env::{POLICY, TestEnv};
use super::{read_file, wait_eq, wait_ok};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Recording {
    recorded_at: i64,
    service_ports: BTreeMap<String, i32>,
    policy: Value,
    report: Value,
    #[serde(default)]
    images: Vec<Value>,
    workloads: Vec<Workload>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Workload {
    uid: String,
    operator_owns_field: bool,
    generations: Vec<Generation>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Generation {
    manager: String,
    write: Value,
    pods: Option<BTreeMap<String, i64>>,
}

/// Creates the objects of a recording, such as `18d0646/held`, in the test's namespace, and returns the ledger's
/// entries as it has stored them. Only their uids and times differ from the recorded ones.
pub fn replay(env: &TestEnv, name: &str) -> Map<String, Value> {
    let text = read_file(&format!("e2e/fixtures/upgrade/{name}.yaml"));
    let Recording { recorded_at, service_ports, policy, report, images, workloads } =
        serde_saphyr::from_str(&text).unwrap();
    env.create(service_ports.iter().map(|(name, count)| service_with_ports(name, *count)));
    env.create(images);
    create_policy(env, policy);
    let new_uids: BTreeMap<_, _> =
        workloads.iter().map(|workload| (&workload.uid, create_workload(env, workload))).collect();

    // The report is signed by an install that was named after its namespace, as the test's own is.
    let mut report: Value = report.to_string().replace(report["status"]["name"].text(), &env.name).parse().unwrap();
    let seconds_since = jiff::Timestamp::now().as_second() - recorded_at;
    let mut entries = Map::new();
    for (key, entry) in report["ledger"]["entries"].as_object().unwrap() {
        // Other keys are a kind and a name, or the uid of a workload that had been deleted.
        entries.insert(new_uids.get(key).unwrap_or(key).clone(), moved_in_time(entry.clone(), seconds_since));
    }
    report["ledger"]["entries"] = entries.clone().into();
    env.create([report]);
    entries
}

fn create_policy(env: &TestEnv, policy: Value) {
    env.create([policy.clone()]);
    let Some(status) = policy.get("status") else { return };
    // The new object is at generation 1, however often the recorded one had been edited.
    let observed = json!({"observedGeneration": 1});
    let conditions: Vec<_> =
        status["conditions"].items().iter().map(|item| item.clone().with(observed.clone())).collect();
    let status = status.clone().with(observed).with(json!({"conditions": conditions}));
    env.patch(&format!("{POLICY}/status"), json!({"status": status}));
}

/// Takes a workload through each of its generations, so that its real controller makes the same
/// revisions and pods as it did then. Returns the workload's new uid.
fn create_workload(env: &TestEnv, workload: &Workload) -> String {
    let original = &workload.generations[0].write;
    let object = original.reference();
    for (generation, number) in workload.generations.iter().zip(1..) {
        let (method, path) = match number {
            1 => ("POST", collection(original["kind"].text(), &env.name)),
            _ => ("PATCH", env.path(&object)),
        };
        let path = format!("{path}?fieldManager={}", generation.manager);
        let written = env.cluster.call(method, &path, Some(&generation.write)).unwrap();
        assert_eq!(written["metadata"]["generation"], number, "the ledger counts on the generations of {object}");
        if let Some(pods) = &generation.pods {
            let mut expected = pods.clone();
            expected.insert("observedGeneration".into(), number);
            wait_for_status(env, &object, &expected);
        }
    }
    if !workload.operator_owns_field {
        release_ownership(env, &object);
    }
    env.get(&object)["metadata"]["uid"].text().into()
}

fn wait_for_status(env: &TestEnv, object: &str, expected: &BTreeMap<String, i64>) {
    let counts = || {
        let status = env.get(object)["status"].take();
        // The API server leaves out a count of zero.
        expected.keys().map(|field| (field.clone(), status[field].as_i64().unwrap_or(0))).collect::<BTreeMap<_, _>>()
    };
    wait_eq(&format!("the status of {object}"), counts, expected.clone());
}

/// Does what the operator's second patch did. It is tried again if the workload's controller writes meanwhile.
fn release_ownership(env: &TestEnv, object: &str) {
    wait_ok(&format!("the managedFields of {object} to be written"), || {
        let meta = env.get(object)["metadata"].take();
        let others: Vec<_> =
            meta["managedFields"].items().iter().filter(|entry| entry["manager"] != "servicelinks").collect();
        let patch = json!({"metadata": {"resourceVersion": meta["resourceVersion"], "managedFields": others}});
        env.cluster.call("PATCH", &env.path(object), Some(&patch))
    });
}

/// Makes an entry's clocks as old now as they were when they were recorded.
fn moved_in_time(mut entry: Value, seconds: i64) -> Value {
    for field in [
        "/run/since",
        "/run/progressAt",
        "/run/readySince",
        "/run/shortSince",
        "/probation/since",
        "/previous/probation/since",
        "/goneSince",
    ] {
        if let Some(time) = entry.pointer_mut(field) {
            *time = (time.as_i64().unwrap() + seconds).into();
        }
    }
    entry
}
