//! From the Secrets that people have to a first backup, and knowing that all is well.

use serde_json::json;

use crate::harness::{
    Bucket, IMAGE, NODE, Namespace, PASSWORD, Postgres, Scene, Terminal, documented, noise, run,
    testbed,
};

#[test]
fn the_quick_start_takes_a_backup_and_brings_a_table_back() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let namespace = Namespace::new();
    server.create("app", &noise("orders", 1));
    namespace.secret(
        "db-app",
        json!({
            "DATABASE_URL": server.url("app") + "?schema=public\r\n",
            "HOST": "0.0.0.0",
            "PORT": "3000",
        }),
    );
    namespace.keys(
        "s3-keys",
        &(testbed("AWS_ACCESS_KEY_ID") + "\n"),
        &(testbed("AWS_SECRET_ACCESS_KEY") + "\r\n"),
    );
    let commands = documented("README.md", "Quick start");
    assert_eq!(commands.lines().count(), 4);
    let done = namespace
        .shell(&commands)
        .env("IMAGE", IMAGE)
        .env("BUCKET", &bucket.name)
        .env("ENDPOINT", testbed("AWS_ENDPOINT_URL"))
        .ok();
    done.says(&[
        "and it works: PostgreSQL 18",
        "can read every table",
        "can list, write, read, copy and delete",
        "succeeded",
    ]);
    assert!(bucket.objects().iter().all(|url| !url.contains("_check")));
    let objects = namespace.kubectl("get pg,jobs,pods -o json").ok().out;
    assert!(!objects.contains("postgres://"), "{objects}");
    server.sql("app", "DROP TABLE orders");
    let commands = documented("README.md", "At three in the morning");
    let first_two: Vec<&str> = commands.lines().take(2).collect();
    namespace.shell(&first_two.join("\n")).ok();
    assert_eq!(server.sql("app", "SELECT count(*) FROM orders"), "7500");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn the_secrets_of_operators_charts_and_applications_are_understood() {
    let server = Postgres::start(18);
    let namespace = Namespace::new();
    server.create("app", "");
    let port = server.port.to_string();
    let url = server.url("app");
    let password = url.split([':', '@']).nth(2).unwrap();
    let zalando = "postgres.acid-shop.credentials.postgresql.acid.zalan.do";
    let jdbc = format!("jdbc:postgresql://{NODE}:{port}/app");
    let secrets = [
        (
            "cnpg",
            json!({
                "host": NODE,
                "port": port,
                "dbname": "app",
                "username": "postgres",
                "user": "postgres",
                "password": PASSWORD,
                "uri": url,
            }),
        ),
        (
            "crunchy",
            json!({
                "host": NODE,
                "port": port,
                "dbname": "app",
                "user": "postgres",
                "password": PASSWORD,
                "verifier": "x",
            }),
        ),
        (
            "jdbc",
            json!({"jdbc-uri": format!("{jdbc}?user=postgres&password={password}")}),
        ),
        (
            "spring",
            json!({"SPRING_DATASOURCE_URL": jdbc, "username": "postgres", "password": PASSWORD}),
        ),
        (
            "libpq",
            json!({
                "PGHOST": format!("{NODE}\r\n"),
                "PGPORT": format!("{port}\n"),
                "PGDATABASE": "app\n",
                "PGUSER": "postgres\n",
                "PGPASSWORD": PASSWORD,
            }),
        ),
        (
            "docker",
            json!({
                "POSTGRES_HOST": NODE,
                "POSTGRES_PORT": port,
                "POSTGRES_DB": "app",
                "POSTGRES_USER": "postgres",
                "POSTGRES_PASSWORD": PASSWORD,
            }),
        ),
        (
            zalando,
            json!({"username": "postgres", "password": PASSWORD}),
        ),
        (
            "shop-postgresql",
            json!({"postgres-password": PASSWORD, "password": "another's"}),
        ),
    ];
    for (name, values) in &secrets {
        namespace.secret(name, values.clone());
    }
    for service in ["acid-shop", "shop-postgresql"] {
        namespace.service(service, &[&server]);
    }
    namespace
        .kubectl("label secret/shop-postgresql app.kubernetes.io/name=postgresql")
        .ok();
    let labels = json!({"a": "b"});
    let container = json!({
        "name": "postgresql",
        "image": "x",
        "env": [{"name": "POSTGRES_DATABASE", "value": "app"}],
    });
    let workload = json!({
        "replicas": 0,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
    });
    namespace
        .apply(json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"name": "shop-postgresql"},
            "spec": workload,
        }))
        .ok();

    let add = |secret: &str| {
        namespace.pg(&format!(
            "connection add {secret} --secret {secret} --no-check"
        ))
    };
    add(zalando).fails(&["its keys are: password, username", "add --database NAME"]);
    for (secret, _) in secrets {
        let flags = if secret == zalando {
            "--database app"
        } else {
            ""
        };
        add(secret).words(flags).ok();
    }
    let found = namespace.pg("doctor").ok().out;
    assert_eq!(
        found
            .matches("\"postgres\" can read every table of database \"app\"")
            .count(),
        8,
        "{found}"
    );
    let stored = namespace
        .kubectl("get pgconnection -o jsonpath={.items[*].spec}")
        .ok()
        .out;
    assert!(
        !stored.contains(NODE) && !stored.contains("p@ss"),
        "{stored}"
    );

    namespace.secret("odd", json!({"pw": "x", "where": "y"}));
    add("odd").fails(&[
        "its keys are: pw, where",
        "--host HOST --database NAME --username ROLE --password-key KEY, or --url-key KEY",
    ]);
    namespace.secret(
        "broken",
        json!({"DATABASE_URL": "postgres://me:a/b@db/app"}),
    );
    let refused = add("broken").fails(&["DATABASE_URL", "percent-encoded"]);
    assert!(!refused.err.contains("a/b"), "the password is shown");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_check_that_fails_says_why_and_the_settings_can_be_given_again() {
    let Scene {
        namespace,
        server,
        bucket,
    } = &Scene::new(1);
    server.role("weak", "");
    let add = "connection add weak --secret db --username weak";
    namespace.pg(add).fails(&[
        "was created, but its check failed",
        "\"public.invoices\"",
        "pg_read_all_data",
        "--overwrite",
    ]);
    let key = bucket.key_for(&["s3:ListBucket", "s3:GetObject", "s3:PutObject"]);
    namespace.keys("limited", &key, &key);
    let store = format!(
        "store add limited --url {} --endpoint {} --secret limited",
        bucket.url(),
        testbed("AWS_ENDPOINT_URL")
    );
    namespace.pg(&store).fails(&["cannot delete", "AppendOnly"]);
    namespace.pg("doctor").exits_with(3).says(&[
        "ok      connection \"db\"",
        "PROBLEM connection \"weak\"",
        "PROBLEM store \"limited\"",
        "ok      controller",
        "you may list backups, back up",
    ]);

    namespace
        .pg("store list")
        .ok()
        .says(&["CheckFailed", " Checked "]);

    namespace
        .pg(&store)
        .words("--mode AppendOnly --overwrite")
        .ok()
        .says(&["changed, and it works"]);
    server.sql("app", "GRANT pg_read_all_data TO weak");
    namespace.pg("connection check weak").ok().says(&["works"]);
    namespace.grant("viewer");
    namespace.pg("doctor --as viewer").ok().says(&[
        "you may not back up",
        "kubectl-pg-operator",
        "not checked now",
    ]);
    assert_eq!(
        namespace.pg("version -o json").json()["controller"]["image"],
        IMAGE
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_connection_or_a_store_is_deleted_unless_a_schedule_needs_it_and_its_backups_stay() {
    let Scene {
        namespace, bucket, ..
    } = &Scene::new(1);
    namespace.pg("backup create b").ok();
    namespace.pg("schedule create yearly --cron @yearly").ok();
    namespace
        .pg("connection add s3 --secret typo --no-check")
        .ok();
    namespace.pg("connection list").ok().says(&["Unchecked"]);
    namespace.pg("connection delete s3").ok();
    for command in ["connection delete db", "store delete s3"] {
        namespace
            .pg(command)
            .arg("--yes")
            .fails(&["schedule \"yearly\" needs", "schedule delete yearly"]);
    }
    namespace.pg("schedule delete yearly").ok();
    for command in ["connection delete db", "store delete s3"] {
        namespace.pg(command).fails(&["has 1 backup", "--yes"]);
        namespace.pg(command).arg("--dry-run").ok();
        namespace.pg(command).arg("--yes").ok();
    }
    assert!(namespace.list("pgconnection").is_empty());
    assert!(namespace.list("pgstore").is_empty());
    namespace.store("s3", &bucket.url(), "");
    namespace.pg("backup verify b --quick").ok();
}

#[test]
fn status_says_whether_i_am_safe_on_any_screen() {
    let Scene { namespace, .. } = &Scene::new(1);
    let status = |code, phrases: &[&str]| namespace.pg("status").exits_with(code).says(phrases);
    status(
        3,
        &[
            "db           PROBLEM   never",
            "it has no good backup",
            "hint: kubectl pg backup create --connection db",
            "NOT SAFE",
        ],
    );
    namespace.pg("backup create first").ok();
    namespace
        .pg("backup create --table typo")
        .fails(&["nothing matches"]);
    status(
        0,
        &["no schedule will back it up", "backup verify first", "Safe"],
    );
    namespace
        .pg("schedule create s --cron")
        .arg("0 2 * * MON-FRI")
        .ok();
    namespace
        .pg("backup create second --database gone")
        .fails(&["does not exist"]);
    status(
        3,
        &[
            "   in ",
            "+x",
            "PROBLEM db: backup \"second\"",
            "does not exist",
        ],
    );
    let everywhere = run("kubectl pg status -A -o json").finish().json();
    assert_eq!(everywhere["safe"], false);
    let connections = everywhere["connections"].as_array().unwrap();
    let ours = connections
        .iter()
        .find(|connection| connection["namespace"] == *namespace.name)
        .unwrap();
    assert_eq!(ours["lastGoodBackup"], "first");

    let show = |variables: &str, words: &str| {
        let terminal = Terminal::start(
            50,
            &format!("{variables} kubectl pg {words} -n {}", namespace.name),
        );
        terminal.screen("exit ");
        terminal.unwrapped()
    };
    assert!(show("", "status").contains('\x1b'));
    for words in ["status", "backup ls", "schedule get", "connection list"] {
        let screen = show("NO_COLOR=1", words);
        assert!(!screen.contains('\x1b'), "{screen}");
        for line in screen.lines() {
            assert!(line.trim_end().chars().count() <= 50, "{screen}");
        }
    }
}

#[test]
fn values_are_taken_as_people_type_them_or_refused_with_their_cause() {
    let dry = |words: &str| {
        run("kubectl pg --dry-run -o json")
            .words(words)
            .env("KUBECONFIG", "/nonexistent")
    };
    for (url, prefix) in [
        ("s3://b", json!(null)),
        ("s3://b/", json!(null)),
        ("s3://b/p", json!("p")),
        ("s3://b/p/", json!("p")),
    ] {
        assert_eq!(
            dry(&format!("store add s --secret k --url {url}")).json()["spec"]["prefix"],
            prefix
        );
    }
    dry("store add s --secret k --url s3://b --endpoint minio:9000")
        .fails(&["not an http:// or https:// URL"]);
    dry("store add My_Store --secret k --url s3://b")
        .fails_with(2, &["lower-case", "try my-store"]);
    for (size, bytes) in [("10GB", 10_000_000_000_i64), ("10Gi", 10 << 30)] {
        assert_eq!(
            dry(&format!(
                "backup create --connection c --store s --max-rate {size}"
            ))
            .json()["spec"]["maxBytesPerSecond"],
            bytes
        );
    }
    dry("restore create --before yesterday").fails_with(2, &["write 2026-12-24"]);
    dry("restore create --backup b --into x").fails(&["one --table"]);
}

#[test]
fn kubectl_completes_commands_flags_and_names() {
    let namespace = Namespace::new();
    let folder = tempfile::tempdir().unwrap();
    namespace
        .put(
            "Backup",
            "nightly",
            json!({"connection": "db", "store": "s3"}),
        )
        .ok();
    namespace.pg("connection add db --secret s").ok();
    let help = run("kubectl pg completion --help").ok().out;
    let setup = help.lines().last().unwrap();
    run("bash -ec").arg(setup).dir(&folder).ok();
    let complete = |words: &str, typed: &str| {
        let path = format!("{}:{}", folder.path().display(), testbed("PATH"));
        let said = run("kubectl __complete pg")
            .words(&words.replace("NS", &namespace.name))
            .arg(typed)
            .env("PATH", path)
            .ok()
            .out;
        let offers: Vec<&str> = said.lines().filter(|line| !line.starts_with(':')).collect();
        offers.join(" ")
    };
    assert_eq!(complete("", "st"), "status store");
    assert_eq!(
        complete("restore create", "--no-"),
        "--no-owner --no-acl --no-wait"
    );
    assert_eq!(complete("backup describe -n NS", ""), "latest nightly");
    assert_eq!(
        complete("--namespace=NS restore create --backup", "n"),
        "nightly"
    );
    assert_eq!(complete("-n NS backup create --connection", ""), "db");
    assert_eq!(complete("store add s --mode", "Read"), "ReadWrite ReadOnly");
}
