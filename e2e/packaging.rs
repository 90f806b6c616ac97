//! What is generated is fresh, and what is shipped installs.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::harness::objects::*;
use crate::harness::operator::Operator;
use crate::harness::scene::Scene;
use crate::harness::{Ran, root, run, servicelinks, tool};

fn read(file: &str) -> String {
    std::fs::read_to_string(root().join(file)).unwrap()
}

fn template(values: &str) -> Ran {
    run(
        tool("helm").args(["template", "servicelinks", "config/chart", "--namespace", "servicelinks", "--set", values]),
        "",
    )
}

/// The long flags in `text`, as whole words, so that `--namespace` does not count as `--name`.
fn flags_in(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(|word| word.starts_with("--")).collect()
}

#[test]
fn the_crds_and_the_kustomize_base_are_as_generated() {
    assert!(servicelinks("crds", "").ok() == read("crds/crds.yaml"), "run `make generate`");
    assert!(template("crds.install=false").ok() == read("config/base/operator.yaml"), "run `make generate`");
    assert!(read("config/chart/Chart.yaml").contains(concat!("appVersion: ", env!("CARGO_PKG_VERSION"), "\n")));

    let mut from_chart = parse_yaml(&template("crds.install=true").ok());
    from_chart.retain(|object| object["kind"] == "CustomResourceDefinition");
    let keep = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    let generated: Vec<_> = parse_yaml(&read("crds/crds.yaml")).into_iter().map(|crd| crd.with(keep.clone())).collect();
    // Helm writes 1.0 as 1.
    let text = |crds| json!(crds).to_string().replace(".0,", ",").replace(".0}", "}");
    assert!(text(from_chart) == text(generated), "the chart changes the CRDs");
}

#[test]
fn every_option_of_the_chart_renders_what_the_api_server_accepts() {
    assert!(template("replica=3").err.contains("replica"), "the schema catches a typo");
    let all = "crds.install=false,networkPolicy.enabled=true,serviceMonitor.enabled=true,serviceMonitor.labels.a=b,prometheusRule.enabled=true,\
        dashboard.enabled=true,webhook.certSecret=certs,webhook.annotations.a=b,nodeSelector.a=b,priorityClassName=high,extraArgs={--log-level=warn}";
    let objects = parse_yaml(&template(all).ok());
    let of = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(
        (
            &of("ServiceMonitor")["spec"]["endpoints"][0]["honorLabels"],
            &of("ServiceMonitor")["metadata"]["labels"]["a"]
        ),
        (&json!(true), &json!("b"))
    );
    assert_eq!(of("PrometheusRule")["spec"], parse_yaml(&read("config/chart/files/alerts.yaml"))[0]);
    assert_eq!(of("ConfigMap")["data"]["servicelinks.json"], read("config/chart/files/dashboard.json"));
    assert!(!of("Role").to_string().contains("secrets"), "with files for certificates it reads no Secret");

    let scene = Scene::new("chart");
    scene.cluster.kubectl("apply -f config/base/namespace.yaml", "").ok();
    let built_in: Vec<_> = objects.iter().filter(|object| !object["apiVersion"].text().contains("coreos")).collect();
    let answer = scene.cluster.kubectl(
        "create --dry-run=server -f -",
        &json!({"apiVersion": "v1", "kind": "List", "items": built_in}).to_string(),
    );
    assert_eq!((answer.code, answer.err.as_str()), (0, ""));
    assert!(!template("auditOnly=true").ok().contains("MutatingWebhookConfiguration"));
}

#[test]
fn the_manual_names_every_state_reason_rule_flag_and_alert() {
    let report = parse_yaml(&read("crds/crds.yaml")).remove(2);
    let status = &report["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"];
    for (list, field, page) in
        [("workloads", "state", "states"), ("workloads", "reason", "states"), ("findings", "rule", "rules")]
    {
        let (names, page) =
            (status[list]["items"]["properties"][field]["enum"].items(), read(&format!("docs/{page}.md")));
        assert!(names.len() > 5);
        names
            .iter()
            .filter(|name| name.is_string())
            .for_each(|name| assert!(page.contains(&format!("`{}`", name.text())), "{name}"));
    }
    let manual: String = std::fs::read_dir(root().join("docs"))
        .unwrap()
        .map(|page| std::fs::read_to_string(page.unwrap().path()).unwrap())
        .collect();
    let documented = flags_in(&manual);
    for command in ["run", "scan", "env"] {
        let help = servicelinks(&format!("{command} -h"), "").ok();
        let missing: Vec<_> =
            flags_in(&help).difference(&documented).copied().filter(|flag| *flag != "--help").collect();
        assert!(missing.is_empty(), "docs/ does not name these flags of `{command}`: {missing:?}");
    }
    for alert in parse_yaml(&read("config/chart/files/alerts.yaml"))[0]["groups"][0]["rules"].items() {
        assert!(read("docs/runbooks.md").contains(&format!("## {}\n", alert["alert"].text())), "{alert}");
    }
}

#[test]
#[ignore = "rebuilds the binary under test: `make test-install`"]
fn cargo_install_gives_a_binary_that_works_outside_the_checkout() {
    let scene = Scene::new("installed");
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let cargo = |arguments: &[&str]| {
        run(
            Command::new(env!("CARGO"))
                .current_dir(root())
                .args(arguments)
                .arg("--locked")
                .arg("--target-dir")
                .arg(target),
            "",
        )
        .ok()
    };
    cargo(&["package", "--allow-dirty", "--no-verify"]);
    let name = concat!("servicelinks-", env!("CARGO_PKG_VERSION"));
    run(
        Command::new("tar")
            .current_dir(&scene.cluster.dir)
            .arg("-xf")
            .arg(target.join(format!("package/{name}.crate"))),
        "",
    )
    .ok();
    let sources =
        [("path", scene.cluster.dir.join(name).display().to_string()), ("git", format!("file://{}", root().display()))];
    scene.create([policy("Enforce")]);
    for (kind, source) in sources {
        let home = scene.cluster.dir.join(kind);
        cargo(&["install", "--debug", &format!("--{kind}"), &source, "--root", home.to_str().unwrap()]);
        let binary = home.join("bin/servicelinks");
        assert!(
            run(Command::new(&binary).current_dir("/").args(["scan", "-f", "-"]), &read("e2e/fixtures/shop.yaml"))
                .out
                .contains("link-collision")
        );
        let operator =
            Operator::spawn(&binary, &scene.kubeconfig(&scene.proxy.url), "--namespace-selector scene=installed");
        scene.create([deployment(kind)]);
        scene.expect(&[(kind, "Applied/Verified")]);
        operator.stop();
    }
}
