//! Changing one setting, and looking at objects.

use serde_json::json;

use crate::harness::{Scene, run, wait_until};

#[test]
fn one_setting_changes_and_the_lists_can_be_narrowed_and_watched() {
    let Scene { namespace, .. } = &Scene::new(1);
    let spec_of = |object: &str| namespace.get(object)["spec"].take();

    let mut expected = spec_of("pgconnection/db");
    expected["restore"]["allow"] = json!("Rows");
    namespace
        .pg("connection set --allow-restore rows")
        .ok()
        .says(&["changed, and it works"]);
    assert_eq!(spec_of("pgconnection/db"), expected);
    namespace
        .pg("connection describe")
        .ok()
        .says(&["Checked", "Rows, from its own backups"]);
    namespace
        .pg("store describe s3")
        .ok()
        .says(&["s3://", "ReadWrite"]);
    namespace.pg("store set s3").fails(&["no setting is given"]);

    let watch = namespace.pg("schedule list -w -o name").start();
    namespace
        .pg("schedule create s --cron @yearly --keep-last 3 --verify")
        .ok();
    wait_until("the watch", || watch.output().contains("/s\n"));
    namespace
        .pg("schedule set s --keep-last 1")
        .fails(&["PERMANENTLY DELETE", "--yes"]);
    namespace
        .pg("schedule set s --cron never")
        .fails(&["never"]);
    namespace
        .pg("schedule set s --store nope")
        .fails(&["no store \"nope\""]);
    namespace
        .pg("schedule set s --keep-daily 7 --unset verify")
        .ok();
    let schedule = spec_of("pgschedule/s");
    assert_eq!(
        schedule["retention"],
        json!({"keepLast": 3, "keepDaily": 7})
    );
    assert_eq!(
        (&schedule["cron"], &schedule["verify"]),
        (&json!("@yearly"), &json!(null))
    );

    namespace.kubectl("label pgstore/s3 team=shop").ok();
    let names = |selector: &str| {
        namespace
            .pg("store list -o jsonpath={.items[*].metadata.name} -l")
            .arg(selector)
            .ok()
            .out
    };
    assert_eq!([names("team=shop"), names("team=other")], ["s3", ""]);
    namespace
        .pg("backup list --connection bd")
        .ok()
        .says(&["no connection \"bd\", only \"db\""]);
    run("kubectl pg backup list -n misspelt")
        .ok()
        .says(&["there is no namespace \"misspelt\""]);
}
