//! The plugin's flags, formats and screens.

use serde_json::json;

use crate::harness::{Bucket, Namespace, Postgres, Terminal, assert_says, noise, run, testbed};

#[test]
fn a_dry_run_prints_the_object_and_makes_nothing() {
    let namespace = Namespace::new();
    let add = |flags: &str| {
        namespace.pg(&format!(
            "store add s3 --url s3://bucket/prefix/ --secret keys {flags}"
        ))
    };
    assert_eq!(add("--dry-run -o json").json()["spec"]["prefix"], "prefix");
    add("--dry-run=server").ok().says(&["(server dry run)"]);
    let offline = namespace.pg("backup create b --connection db --store s3 --dry-run -o yaml");
    let yaml = offline.env("KUBECONFIG", "/nonexistent").ok().out;
    assert!(namespace.list("pg").is_empty());
    namespace
        .kubectl("apply -f -")
        .input(yaml)
        .ok()
        .says(&["backup.kubectl-pg.dev/b created"]);

    let install = run("kubectl pg install --image example.com/pg:1 --dry-run")
        .ok()
        .says(&["example.com/pg:1"]);
    run("kubectl apply --server-side --force-conflicts --dry-run=server -f -")
        .input(install.out)
        .ok();
}

#[test]
fn lists_come_in_each_format_and_across_namespaces() {
    let namespace = Namespace::new();
    namespace
        .pg("connection list")
        .ok()
        .says(&["No connections", "kubectl pg connection add"]);
    namespace
        .pg("connection add db --secret s --host db.example.com --username me")
        .ok()
        .says(&["no Secret \"s\""]);
    namespace
        .pg("connection add db --secret s")
        .fails(&["already exists"]);
    assert_eq!(
        namespace.pg("connection list -o name").ok().out,
        "postgresconnection.kubectl-pg.dev/db\n"
    );
    assert_eq!(
        namespace.pg("connection list -o json").json()["items"][0]["spec"]["host"],
        "db.example.com"
    );
    namespace
        .pg("connection list -o yaml")
        .ok()
        .says(&["host: db.example.com"]);
    namespace
        .pg("connection list -o wide")
        .ok()
        .says(&["USERNAME", " me "]);
    run("kubectl pg connection list -A")
        .ok()
        .says(&["NAMESPACE", &namespace.name]);
}

#[test]
fn the_flags_of_kubectl_keep_their_meaning() {
    let namespace = Namespace::new();
    let kubeconfig = testbed("KUBECONFIG");
    namespace
        .pg("store list --context testbed --kubeconfig")
        .arg(kubeconfig)
        .env("KUBECONFIG", "/nonexistent")
        .ok();
    namespace
        .pg("store list --context other")
        .fails(&["kubeconfig", "other"]);
    namespace
        .pg("store list --as nobody")
        .fails(&["User \"nobody\" cannot list", "admin"]);
}

#[test]
fn what_is_missing_or_unclear_is_said_at_once() {
    let namespace = Namespace::new();
    namespace
        .pg("backup create")
        .fails(&["has no connection", "kubectl pg connection add"]);
    namespace.pg("connection add a --secret s").ok();
    namespace
        .pg("backup create")
        .fails(&["has no store", "kubectl pg store add"]);
    namespace.pg("connection add b --secret s").ok();
    namespace
        .pg("backup create")
        .fails(&["several connections: a, b", "--connection"]);
    namespace
        .pg("backup describe gone")
        .fails(&["no backup \"gone\"", "kubectl pg backup list"]);
    assert!(namespace.list("pgbackup").is_empty());
}

#[test]
fn a_terminal_gets_a_bar_and_ctrl_c_only_detaches() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.create("app", &noise("orders", 20));
    let namespace = Namespace::with(&server, "app", &bucket);
    let terminal = Terminal::start(
        100,
        &format!(
            "kubectl pg backup create b --max-rate 50KB -n {}",
            namespace.name
        ),
    );
    assert_says(
        &terminal.screen(" left"),
        &["copying rows (public.orders)", "░", "%", "KiB/s"],
    );
    terminal.press("C-c");
    assert_says(
        &terminal.screen("exit 130"),
        &["the backup continues", "kubectl pg backup follow b"],
    );
    namespace.pg("backup list").ok().says(&["Running:"]);
    assert_eq!(namespace.get("pgbackup/b")["spec"]["cancel"], json!(null));
}
