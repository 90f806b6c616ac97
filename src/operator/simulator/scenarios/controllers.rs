//! The model of each controller does what `e2e/migration/controllers.rs` shows the real one to do.

use super::super::modes::Disturbance;
use super::super::pod::Pod;
use super::super::workload::Workload;
use super::*;

fn workload_of(case: &Value) -> Workload {
    let mut workload = match case["kind"].as_str().unwrap() {
        "Deployment" => deployment("app"),
        "StatefulSet" => stateful_set("app"),
        _ => daemon_set("app"),
    };
    let number = |field: &str| case["rollingUpdate"][field].as_u64().map(|number| number as usize);
    let design = &mut workload.design;
    design.rolling_update = number("maxUnavailable").map(|unavailable| (number("maxSurge").unwrap_or(0), unavailable));
    design.partition = number("partition").unwrap_or(0) as i32;
    design.has_bare_strategy =
        case["kind"] == "StatefulSet" && case["onDelete"] != true && case["rollingUpdate"].is_null();
    [design.is_parallel, design.has_max_unavailable_gate, design.on_delete] =
        ["parallel", "gate", "onDelete"].map(|flag| case[flag] == true);
    workload.replicas(case["replicas"].as_i64().unwrap() as i32)
}

#[test]
fn each_case_leaves_the_pods_that_the_real_controller_does() {
    let cases: Vec<Value> = serde_saphyr::from_str(include_str!("../../../../e2e/fixtures/controllers.yaml")).unwrap();
    for case in cases {
        let s = &mut Scenario::new(Disturbance::default());
        s.deploy([workload_of(&case)]);
        for step in case["steps"].as_array().unwrap() {
            let (verb, ordinal) = step.as_str().unwrap().split_once(' ').unwrap_or((step.as_str().unwrap(), "0"));
            let ordinal: i32 = ordinal.parse().unwrap();
            match verb {
                "unready" => s.set_symptom("app", ordinal..ordinal + 1, Some(Symptom::TurnsUnready)),
                "release" => s.release("app", Program::Indifferent),
                "break" => s.release("app", Program::NeverReady),
                "undo" => s.undo_release("app"),
                _ => s.drain("app", ordinal, seconds(0)),
            }
            s.wait(minutes(1));
        }
        let describe = |pod: &Pod| {
            format!("{}{}", if pod.template.image == 0 { "old" } else { "new" }, if pod.is_ready { "" } else { "!" })
        };
        let mut pods: Vec<_> = s.workload("app").pods.iter().map(describe).collect();
        pods.sort();
        assert_eq!(pods.join(" "), case["pods"], "{}", case["name"]);
    }
}

#[test]
fn a_cron_job_under_forbid_starts_no_job_beside_one_that_hangs() {
    let s = &mut Scenario::new(Disturbance::default());
    s.deploy([cron_job("app").scheduled(60, 5).running(Program::without_links(Symptom::Hangs, 0))]);
    s.set_links("app", Some(false));
    s.wait(minutes(5));
    let running: Vec<_> =
        s.workload("app").jobs.iter().filter(|job| !job.has_ended).map(|job| job.template.field).collect();
    assert_eq!(running, [Some(false)]);
}
