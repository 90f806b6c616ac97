//! The Events that the operator writes about findings.

use super::*;

/// Deploys a workload with two mistakes, of which the policy has one's rule turned off.
fn start_with_one_finding(s: &mut Scenario) {
    let mistakes = json!({"spec": {"nodeSelector": {"beta.kubernetes.io/os": "linux"}, "nodeName": "one"}});
    s.create(policy("Audit").with_spec(json!({"disabledRules": ["fixed-node"]})));
    s.deploy([deployment("old").with_template(mistakes)]);
}

#[test]
fn a_finding_is_one_event_unless_its_rule_is_off() {
    scenario(|s| {
        start_with_one_finding(s);
        let events = s.events("Finding");
        assert_eq!(events.len(), 1, "{events:?}");
        assert_contains(&events[0], "Use kubernetes.io/os");
        assert_eq!(s.metric("findings", &[]), Some(1.0));
    });
}

#[test]
fn after_a_restart_only_a_new_finding_is_announced() {
    scenario(|s| {
        start_with_one_finding(s);
        s.kill_operator();
        s.create(service("a"));
        s.create(service("a-service"));
        s.wait(minutes(1));
        assert_eq!(s.metric("findings", &["rule=\"ambiguous-variable\""]), Some(1.0));
        assert_eq!(s.events("Finding").len(), 2);
        assert_eq!(s.refused_write_count(), 0, "the API server refuses an Event that it already has");
    });
}
