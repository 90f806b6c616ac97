//! A namespace's level, and how it shows in Events, the report and metrics.

use super::*;

/// Takes the namespace three variables past the threshold of `Warning`.
fn start_at_warning(s: &mut Scenario) {
    s.flags.exec_limit = 256 << 10;
    s.create(service_with_ports("wide", 200));
    s.deploy([deployment("web")]);
}

fn set_ports(s: &mut Scenario, count: u16) {
    s.patch("Service/wide", service_with_ports("wide", count));
    s.wait(minutes(1));
}

/// Goes just under the threshold, where only the remembered level keeps the namespace at `Warning`.
fn dip_under_the_threshold(s: &mut Scenario) {
    set_ports(s, 190);
    assert_eq!(s.report()["status"]["variables"], 953);
    s.create(policy("Audit"));
    s.wait(minutes(1));
    assert_eq!(s.condition("WithinThresholds"), "False/Warning");
}

#[test]
fn a_level_shows_in_an_event_the_report_and_a_metric_with_no_policy() {
    scenario(|s| {
        start_at_warning(s);
        assert_contains(&s.events("EnvironmentWarning")[0], "adds 1,003 link variables");
        assert_eq!(s.report()["status"]["level"], "Warning");
        assert_eq!(s.metric("namespace_level", &["namespace=\"shop\""]), Some(1.0));
    });
}

#[test]
fn a_settled_namespace_keeps_its_level_and_gets_no_write_after_a_restart() {
    scenario(|s| {
        start_at_warning(s);
        dip_under_the_threshold(s);
        let writes_before = s.write_count();
        s.kill_operator();
        s.wait(minutes(60));
        assert_eq!(s.write_count(), writes_before);
    });
}

#[test]
fn each_change_of_level_is_one_event() {
    scenario(|s| {
        start_at_warning(s);
        dip_under_the_threshold(s);
        set_ports(s, 500);
        set_ports(s, 1500);
        s.delete("Service/wide");
        s.wait(minutes(1));
        for level in ["Warning", "Critical", "OverLimit", "Recovered"] {
            assert_eq!(s.events(&format!("Environment{level}")).len(), 1, "{level}");
        }
        assert_eq!(s.condition("WithinThresholds"), "True/WithinThresholds");
    });
}

#[test]
fn the_report_goes_once_the_level_is_ok_and_there_is_no_policy() {
    scenario(|s| {
        start_at_warning(s);
        s.create(policy("Audit"));
        s.delete("Service/wide");
        s.wait(minutes(1));
        assert_eq!(s.report()["status"]["level"], "Ok");
        s.delete(POLICY);
        s.wait(minutes(1));
        assert_eq!(s.report(), Value::Null);
    });
}

#[test]
fn a_deleted_namespace_leaves_no_series() {
    scenario(|s| {
        start_at_warning(s);
        assert!(s.metric("", &["\"shop\""]).is_some());
        s.delete_namespace("shop");
        s.wait(seconds(5));
        assert_eq!(s.metric("", &["\"shop\""]), None);
    });
}
