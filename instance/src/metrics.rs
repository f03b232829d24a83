//! PostgreSQL's own metrics. They are read from the server when Prometheus asks.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;

use crate::error::Result;
use crate::{probe, volume};

const TIMEOUT: Duration = Duration::from_secs(8);

/// However many ask at once, the server gets one session.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

type Labels = Vec<(&'static str, String)>;

struct Metric {
    name: &'static str,
    help: &'static str,
    is_counter: bool,
    labels: &'static [&'static str],
    /// It gives the value, and then the labels.
    query: &'static str,
}

const fn gauge(
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    query: &'static str,
) -> Metric {
    Metric {
        name,
        help,
        is_counter: false,
        labels,
        query,
    }
}

const METRICS: [Metric; 10] = [
    gauge("primary", "1 on the primary", &[], "SELECT (NOT pg_is_in_recovery())::int::float8"),
    gauge(
        "connections",
        "Client sessions, by state",
        &["state"],
        "SELECT count(pid)::float8, known.state
         FROM unnest(ARRAY['active', 'idle', 'idle in transaction', 'idle in transaction (aborted)']) known (state)
         LEFT JOIN pg_stat_activity one ON one.state = known.state AND backend_type = 'client backend'
             AND application_name <> 'pg-instance'
         GROUP BY known.state",
    ),
    gauge("max_connections", "The limit of sessions", &[], "SELECT current_setting('max_connections')::float8"),
    Metric {
        name: "transactions",
        help: "Transactions, by database and result",
        is_counter: true,
        labels: &["database", "result"],
        query: "SELECT count::float8, datname::text, result FROM pg_stat_database,
                    LATERAL (VALUES ('commit', xact_commit), ('rollback', xact_rollback)) ended (result, count)
                WHERE datname IS NOT NULL",
    },
    gauge(
        "replication_lag_bytes",
        "On the primary: the WAL that a replica has not replayed",
        &["replica"],
        "SELECT max(pg_current_wal_lsn() - replay_lsn)::float8, application_name FROM pg_stat_replication
         WHERE usename = 'kubectl_pg_replication' AND replay_lsn IS NOT NULL GROUP BY 2",
    ),
    gauge(
        "replication_lag_seconds",
        "On the primary: how long a replica took to replay recent WAL",
        &["replica"],
        "SELECT coalesce(extract(epoch FROM max(replay_lag)), 0)::float8, application_name FROM pg_stat_replication
         WHERE usename = 'kubectl_pg_replication' AND replay_lsn IS NOT NULL GROUP BY 2",
    ),
    gauge(
        "transaction_id_age",
        "The age of the oldest transaction id, or multixact id, that is not frozen",
        &["database"],
        "SELECT greatest(age(datfrozenxid), mxid_age(datminmxid))::float8, datname::text FROM pg_database",
    ),
    gauge(
        "longest_transaction_seconds",
        "The age of the oldest open transaction, or prepared one",
        &[],
        "SELECT coalesce(extract(epoch FROM clock_timestamp() - least(
             (SELECT min(xact_start) FROM pg_stat_activity
              WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()),
             (SELECT min(prepared) FROM pg_prepared_xacts))), 0)::float8",
    ),
    gauge("wal_bytes", "The size of pg_wal", &[], "SELECT coalesce(sum(size), 0)::float8 FROM pg_ls_waldir()"),
    gauge(
        "database_bytes",
        "The size of each database",
        &["database"],
        "SELECT coalesce(pg_database_size(oid), 0)::float8, datname::text FROM pg_database WHERE NOT datistemplate",
    ),
];

/// The volume's metrics are there even if the server does not answer, as on a full volume.
pub async fn render() -> String {
    let mut registry = Registry::with_prefix("kubectl_pg_instance");
    let reading = tokio::time::timeout(TIMEOUT, add_those_of_the_server(&mut registry)).await;
    let is_up = matches!(reading, Ok(Ok(())));

    let mut add = |name: &str, help: &str, value: i64| {
        let gauge: Gauge = Gauge::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    };
    add(
        "up",
        "1 if the server answered every query for these metrics",
        is_up.into(),
    );
    // A slow disk must not hold up this thread, which also gives promises.
    if let Ok(Ok((free, total))) = tokio::task::spawn_blocking(volume::free_and_total_bytes).await {
        add("volume_free_bytes", "The free space of the volume", free);
        add("volume_bytes", "The size of the volume", total);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).ok();
    text
}

async fn add_those_of_the_server(registry: &mut Registry) -> Result {
    let _turn = ONE_AT_A_TIME.lock().await;
    let client = probe::connect("postgres").await?;
    client.batch_execute("SET statement_timeout = '7s'").await?;
    for metric in &METRICS {
        let counters = Family::<Labels, Counter<f64, AtomicU64>>::default();
        let gauges = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for row in client.query_typed(metric.query, &[]).await? {
            let mut labels = Labels::new();
            for (place, name) in metric.labels.iter().enumerate() {
                labels.push((name, row.try_get(place + 1)?));
            }
            if metric.is_counter {
                counters.get_or_create(&labels).inc_by(row.try_get(0)?);
            } else {
                gauges.get_or_create(&labels).set(row.try_get(0)?);
            }
        }
        if metric.is_counter {
            registry.register(metric.name, metric.help, counters);
        } else {
            registry.register(metric.name, metric.help, gauges);
        }
    }
    Ok(())
}
