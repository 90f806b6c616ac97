//! Bad input ends a command with exit code 2, and a message that names the cause.

use insta::assert_snapshot;

use crate::cli::transcript_of;
use crate::harness::objects::*;
use crate::harness::servicelinks;

/// Runs each command with its input. The exit code is asserted apart, so that no update of a snapshot can change it.
#[track_caller]
fn refusals(cases: &[(&str, &str)]) -> String {
    let mut transcripts = Vec::new();
    for (arguments, input) in cases {
        let output = servicelinks(arguments, input);
        assert_eq!(output.code, 2, "{arguments}: {output:?}");
        transcripts.push(transcript_of(arguments, &output));
    }
    transcripts.join("\n")
}

#[test]
fn a_bad_flag_is_named() {
    assert_snapshot!(refusals(&[
        ("scan -f - --disable-rules nope", ""),
        ("scan -f - --forbidden-sysctls net.* --allowed-unsafe-sysctls net.core.x", &service("db").to_string()),
        ("scan -f - --output yml", ""),
        ("scan --kubeconfig absent", ""),
    ]));
}

#[test]
fn a_bad_file_is_named_with_its_line() {
    assert_snapshot!(refusals(&[
        ("scan -f absent.yaml", ""),
        ("scan -f -", ""),
        ("scan -f -", "apiVersion: v1\nkind: ["),
        ("scan -f -", &policy("Enforced").to_string()),
        ("scan -f -", &deployment("web").to_string().replace("Deployment", "Deploymnet")),
    ]));
}

#[test]
fn env_names_a_workload_or_a_container_that_is_not_there() {
    assert_snapshot!(refusals(&[
        ("env deploy/absent -f e2e/fixtures/shop.yaml", ""),
        ("env deploy/cart -c x -f e2e/fixtures/shop.yaml", ""),
    ]));
}
