//! `scan` and `env` on manifests, with no cluster.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::objects::*;
use crate::harness::{binary, corpus, root, run, servicelinks, tool};

pub fn stream(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

/// Builds `source` with real kustomize, under the patches that `scan` gives for it.
pub fn patched(name: &str, source: &str, patches: &str) -> String {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(dir.join("servicelinks")).unwrap();
    for (file, text) in [
        ("source.yaml", source),
        ("servicelinks/kustomization.yaml", patches),
        ("kustomization.yaml", "resources: [source.yaml]\ncomponents: [servicelinks]"),
    ] {
        std::fs::write(dir.join(file), text).unwrap();
    }
    run(tool("kubectl").arg("kustomize").arg(dir), "").ok()
}

#[test]
#[ignore = "needs SERVICELINKS_CORPUS"]
fn the_corpus_has_its_known_figures_and_no_false_dependent() {
    let known = [
        ("online-boutique", 96, 0),
        ("kubernetes-examples", 21, 0),
        ("bookinfo", 40, 0),
        ("kube-prometheus", 55, 0),
        ("voting-app", 32, 0),
        ("intro-to-k8s", 15, 2),
        ("contour", 21, 2),
    ];
    for (name, variables, dependents) in known {
        let folder = corpus(name);
        let scan = servicelinks(&format!("scan -o json -f {folder}"), "");
        let namespaces = scan.json()["namespaces"].take();
        let workloads = namespaces.items().iter().flat_map(|namespace| namespace["workloads"].items());
        let total: i64 = namespaces.items().iter().map(|namespace| namespace["variables"].as_i64().unwrap()).sum();
        assert_eq!(
            (scan.code, total, workloads.filter(|row| row["reason"] == "Dependent").count()),
            (0, variables, dependents),
            "{name}: {}",
            scan.err
        );
    }
}

#[test]
fn what_the_api_server_misses_is_found_on_its_line() {
    let text = std::fs::read_to_string(root().join("e2e/fixtures/unwarned.yaml")).unwrap();
    let expected: Vec<_> =
        text.lines().zip(1..).filter_map(|(line, number)| Some((number, line.split_once(" # ")?.1))).collect();
    let scan = servicelinks("scan -o json -f e2e/fixtures/unwarned.yaml", "").json();
    let mut found: Vec<_> = scan["namespaces"][0]["findings"]
        .items()
        .iter()
        .map(|found| (found["source"]["line"].as_i64().unwrap(), found["rule"].text()))
        .collect();
    found.sort();
    assert_eq!(found, expected);
    let dead = servicelinks("scan -v -f e2e/fixtures/warnings.yaml", "").out;
    assert!(
        dead.contains(r#"[{"name":"net.ipv4.tcp_syncookies","value":"1"}]"#) && dead.contains("turn them on"),
        "{dead}"
    );
}

#[test]
fn the_exit_code_tells_findings_from_failure() {
    let shop = "scan -f e2e/fixtures/shop.yaml";
    for (arguments, input, code, said) in [
        (shop.into(), "", 1, ""),
        (format!("{shop} --fail-on never"), "", 0, ""),
        (format!("{shop} --disable-rules link-collision"), "", 0, ""),
        (format!("{shop} --disable-rules link-collision --fail-on note"), "", 1, ""),
        (format!("{shop} --disable-rules link-collision --thresholds 5,15"), "", 1, ""),
        (format!("{shop} -f -"), "apiVersion: v1\nkind: [", 2, "<stdin>:2:"),
        (format!("{shop} -f absent.yaml"), "", 2, "absent.yaml: No such file"),
        (format!("{shop} --forbidden-sysctls net.* --allowed-unsafe-sysctls net.core.x"), "", 2, "overlaps"),
        (format!("{shop} --disable-rules nope"), "", 2, "nope"),
        (
            format!("{shop} -f -"),
            &policy("Enforced").to_string(),
            2,
            "ServiceLinkPolicy links: spec: mode: unknown variant",
        ),
        ("scan -f -".into(), "", 2, "no Kubernetes object"),
        ("scan --kubeconfig absent".into(), "", 2, "no usable kubeconfig"),
        ("env deploy/absent -f e2e/fixtures/shop.yaml".into(), "", 2, "no Deployment absent"),
        ("env deploy/cart -c x -f e2e/fixtures/shop.yaml".into(), "", 2, "it has: cart"),
    ] {
        let ran = servicelinks(&arguments, input);
        assert!(ran.code == code && ran.err.contains(said), "{arguments}: {ran:?}");
        assert!(
            !arguments.contains("-f -") || input.is_empty() || ran.out.contains("checkout"),
            "the rest is still scanned"
        );
    }
}

#[test]
fn a_policy_among_the_files_governs() {
    let scan =
        servicelinks("scan -o json -f -", &stream(&[policy("Enforce"), deployment("web"), workload("Job", "once")]))
            .json();
    let states: Vec<_> = scan["namespaces"][0]["workloads"]
        .items()
        .iter()
        .map(|row| (row["state"].text(), row["reason"].text()))
        .collect();
    assert_eq!(states, [("Pending", "Queued"), ("Unmanaged", "")]);
}

#[test]
fn an_overlays_fragment_does_not_hide_a_dependent() {
    let fragment = deployment("web").with(json!({"spec": {"template": null, "replicas": 3}}));
    let tree = stream(&[service("db"), deployment("web").container(reads("$DB_PORT")), fragment]);
    assert!(servicelinks("env deploy/web -f -", &tree).ok().contains("$DB_PORT"), "env shows the base too");
    let scan = servicelinks("scan -o json -f -", &tree);
    assert!(
        scan.json()["namespaces"][0]["workloads"][0]["reason"] == "Dependent" && scan.err.contains("kustomize build"),
        "{scan:?}"
    );
}

#[test]
fn a_slip_that_would_hide_a_finding_is_named() {
    let misnamed = servicelinks("scan -f - --fail-on warning", &stream(&[service("redis ")]));
    assert!(misnamed.code == 1 && misnamed.out.contains("refuses this name"), "{misnamed:?}");
    let hollow = servicelinks("scan -f -", &stream(&[deployment("web")]).replace("containers", "container"));
    assert!(hollow.err.contains("Deployment web has no containers"), "{hollow:?}");
    let misspelt = servicelinks("scan -f -", &stream(&[deployment("web")]).replace("Deployment", "Deploymnet"));
    assert_eq!((misspelt.code, misspelt.out.as_str()), (2, ""), "{misspelt:?}");
}

#[test]
fn the_readme_shows_real_output() {
    let readme = std::fs::read_to_string(root().join("README.md")).unwrap();
    let shown = servicelinks("scan -f e2e/fixtures/shop.yaml", "").out;
    assert!(readme.contains(&shown), "{shown}");
}

#[test]
fn patches_leave_nothing_pending_and_change_nothing_else() {
    let init = |name: &str, argument: &str| json!({"name": name, "image": "a", "args": [argument]});
    // A strategic merge would drop one of these.
    let plain = deployment("plain")
        .container(json!({"ports": [{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 53}]}));
    let source = stream(&[
        service("db"),
        plain.clone(),
        workload("CronJob", "nightly").with(json!({"metadata": {"namespace": "batch"}})),
        deployment("dependent")
            .container(reads("$(DB_SERVICE_HOST):$(DB_SERVICE_PORT)"))
            .pod(json!({"initContainers": [init("first", ""), init("second", "$DB_PORT")]})),
        deployment("builder").container(reads("${NAME}_SERVICE_HOST")),
    ]);
    let patches = servicelinks("scan -o patch -f -", &source).ok();
    assert!(
        patches.contains("# REVIEW Deployment default/dependent")
            && patches.contains("# No patch for Deployment default/builder"),
        "{patches}"
    );
    let built = patched("patches", &source, &patches);
    let objects = parse_yaml(&built);
    assert!(objects.contains(&plain.pod(json!({"enableServiceLinks": false}))));
    assert_eq!(
        patched("again", &built, &servicelinks("scan -o patch -f -", &built).ok()),
        built,
        "with nothing to patch, it still builds"
    );
    let pod =
        &objects.iter().find(|object| object["metadata"]["name"] == "dependent").unwrap()["spec"]["template"]["spec"];
    let env = json!([{"name": "DB_SERVICE_HOST", "value": "db"}, {"name": "DB_SERVICE_PORT", "value": "80"}, reads("$(DB_SERVICE_HOST):$(DB_SERVICE_PORT)")["env"][0]]);
    assert_eq!(pod["containers"][0]["env"], env);
    assert_eq!(
        pod["initContainers"],
        json!([
            init("first", ""),
            init("second", "$DB_PORT").with(json!({"env": [{"name": "DB_PORT", "value": "tcp://db:80"}]}))
        ])
    );
    let scan = servicelinks("scan -o json -f -", &built).json();
    let rows = scan["namespaces"].items().iter().flat_map(|namespace| namespace["workloads"].items());
    assert_eq!(
        rows.filter(|row| row["state"] != "Compliant").map(|row| row["name"].text()).collect::<Vec<_>>(),
        ["builder"]
    );
}

#[test]
fn text_from_a_manifest_stays_text() {
    let name = "a\u{1b}[2J\nkind: Secret\u{202e} [x](y) #";
    let source = stream(&[
        service("db"),
        deployment(name).container(json!({"name": name, "args": ["$DB_PORT"]})),
        deployment("no"),
        deployment("1e3"),
    ]);
    for format in ["table", "patch", "sarif"] {
        let out = servicelinks(&format!("scan -o {format} -f -"), &source).ok();
        assert!(
            !out.contains('\u{1b}')
                && !out.contains("\nkind: Secret")
                && (format == "patch" || !out.contains('\u{202e}')),
            "{out}"
        );
    }
    let patches = servicelinks("scan -o patch -f -", &source).ok();
    let built = parse_yaml(&patched("text", &source, &patches));
    assert!(
        built.len() == 4 && built.iter().all(|object| object["kind"] == "Service" || object.links() == Some(false)),
        "{built:?}"
    );
    let result = servicelinks("scan -o sarif -f -", &source).json()["runs"][0]["results"].take();
    let result = result.items().iter().find(|result| result["ruleId"] == "link-dependency").unwrap();
    assert!(result["message"]["text"].text().contains(r"\[x\](y)"));
    assert_eq!(
        (&result["level"], &result["locations"][0]["physicalLocation"]["region"]["startLine"]),
        (&json!("note"), &json!(4))
    );
}

#[test]
fn env_marks_what_it_cannot_know_and_what_would_change() {
    let secret = json!({"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "k"}}});
    let env = json!({"env": [secret, {"name": "DB_SERVICE_PORT", "value": "1"}, {"name": "URL", "value": "$(DB_PORT)"}, {"name": "BOTH", "value": "$(KEY)!"}]});
    let source =
        stream(&[service("db").with(json!({"spec": {"clusterIP": "10.0.0.5"}})), deployment("web").container(env)]);
    let rows = servicelinks("env deploy/web -o json -f -", &source).json();
    let row = |name: &str| rows.items().iter().find(|row| row["name"] == name).unwrap().clone();
    assert_eq!(
        row("DB_PORT"),
        json!({"name": "DB_PORT", "value": "tcp://10.0.0.5:80", "origin": "service/db", "withLinksOff": null})
    );
    assert_eq!(row("DB_SERVICE_PORT")["shadows"], json!([{"value": "80", "origin": "service/db"}]));
    assert_eq!(row("URL")["withLinksOff"]["value"], "$(DB_PORT)");
    assert_eq!(row("BOTH"), json!({"name": "BOTH", "value": null, "origin": "env", "hint": "<key k, not read>!"}));
    assert!(servicelinks("env deploy/web -f -", &source).ok().contains("6 would go and 1 would change"));
}

#[test]
fn it_works_as_a_kubectl_plugin() {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugin");
    let _ = std::fs::remove_dir_all(&dir);
    std::fs::create_dir_all(&dir)
        .and_then(|()| std::os::unix::fs::symlink(binary(), dir.join("kubectl-servicelinks")))
        .unwrap();
    for arguments in ["servicelinks scan -f -", "servicelinks -f -"] {
        assert!(
            run(tool("kubectl").env("PATH", &dir).args(arguments.split(' ')), &deployment("web").to_string())
                .ok()
                .contains("deployment/web")
        );
    }
    assert_eq!(servicelinks("--version", "").ok(), concat!("servicelinks ", env!("CARGO_PKG_VERSION"), "\n"));
    let script = servicelinks("completions bash", "").ok()
        + "COMP_WORDS=(servicelinks sc); COMP_CWORD=1; _servicelinks servicelinks sc; echo $COMPREPLY";
    assert_eq!(run(&mut Command::new("bash"), &script).ok(), "scan\n");
}
