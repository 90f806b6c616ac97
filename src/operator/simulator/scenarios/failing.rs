//! Jobs and Pods that our webhook has changed, and that then fail.

use super::*;

#[test]
fn a_job_that_fails_with_links_off_degrades_its_policy_until_it_is_deleted() {
    scenario(|s| {
        s.create(policy("NextRollout").with_spec(json!({"kinds": ["Pod", "Job"]})));
        s.create(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "import", "annotations": {"servicelinks.dev/changed": "x"}},
            "spec": {"template": {"spec": {"enableServiceLinks": false, "containers": [{"name": "app"}]}}},
            "status": {"conditions": [{"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"}]},
        }));
        s.wait_for("import", "Applied/Failing");
        assert_contains(&s.message("import"), "create it again with enableServiceLinks: true");
        assert_eq!(s.condition("Degraded"), "True/Failing");
        s.delete("Job/import");
        s.wait(minutes(1));
        assert_eq!(s.condition("Degraded"), "False/NoneFailing");
    });
}
