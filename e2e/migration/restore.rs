//! The mode `Restore`, which gives links back.

use serde_json::json;

use crate::harness::objects::*;
use crate::harness::test_env::TestEnv;

#[test]
fn restore_takes_out_only_the_operators_own_false() {
    let env = TestEnv::new("restore");
    env.create(["ours", "applied", "server-side"].map(deployment));
    env.create([deployment("theirs").with_links(false), policy("Enforce")]);
    let _operator = env.start_operator("");
    env.wait_for_complete();
    env.apply(&deployment("applied").with_links(false));
    env.apply_server_side(&deployment("server-side").with_links(false));
    env.wait_for_states(&[("applied", "Compliant"), ("server-side", "Compliant")]);

    env.patch_policy(json!({"mode": "Restore"}));
    env.wait_for_state("ours", "Compliant");
    env.wait_for_complete();
    for (name, links) in
        [("ours", None), ("applied", Some(false)), ("server-side", Some(false)), ("theirs", Some(false))]
    {
        assert_eq!(env.get(&format!("Deployment/{name}")).links(), links, "{name}");
    }
    assert_eq!(env.get("Deployment/ours")["metadata"]["annotations"]["servicelinks.dev/changed"], json!(null));
}
