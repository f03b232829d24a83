# For `promtool test rules`. Time begins at 0, so a timestamp of 60 is a minute in.
rule_files: [rules.yaml]
evaluation_interval: 5m
tests:
  - name: a connection with no backups alerts, a fresh one does not, and a failure does until the next success
    interval: 5m
    input_series:
      - {series: 'kubectl_pg_connection_created_timestamp_seconds{namespace="n",connection="never"}', values: 0x40}
      - {series: 'kubectl_pg_connection_last_success_timestamp_seconds{namespace="n",connection="never"}', values: 0x40}
      - {series: 'kubectl_pg_connection_overdue_after_seconds{namespace="n",connection="never"}', values: 3600x40}
      - {series: 'kubectl_pg_connection_created_timestamp_seconds{namespace="n",connection="db"}', values: 0x40}
      - {series: 'kubectl_pg_connection_last_success_timestamp_seconds{namespace="n",connection="db"}', values: 1+300x40}
      - {series: 'kubectl_pg_connection_overdue_after_seconds{namespace="n",connection="db"}', values: 3600x40}
      - series: kubectl_pg_connection_last_failure_timestamp_seconds{namespace="n",connection="db",reason="StoreError"}
        values: 1000x40
    alert_rule_test:
      - {alertname: PostgresBackupOverdue, eval_time: 55m}
      - alertname: PostgresBackupOverdue
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", connection: never}
            exp_annotations: {summary: n/never has no recent good backup}
      - alertname: PostgresBackupFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", connection: db, reason: StoreError}
            exp_annotations: {summary: "n/db failed to back up: StoreError"}
      - {alertname: PostgresBackupFailed, eval_time: 30m}
  - name: backups that nobody verifies, or that fail it, alert
    interval: 5m
    input_series:
      - {series: 'kubectl_pg_connection_created_timestamp_seconds{namespace="n",connection="db"}', values: -3023000x20}
      - {series: 'kubectl_pg_connection_last_success_timestamp_seconds{namespace="n",connection="db"}', values: 1x20}
      - {series: 'kubectl_pg_connection_last_verification_timestamp_seconds{namespace="n",connection="db"}', values: 0x9 3000x10}
      - {series: 'kubectl_pg_connection_verification_failed{namespace="n",connection="db"}', values: 1x9 0x10}
    alert_rule_test:
      - {alertname: PostgresBackupUnverified, eval_time: 10m}
      - alertname: PostgresBackupUnverified
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", connection: db}
            exp_annotations: {summary: No backup of n/db has been verified for 35 days}
      - alertname: PostgresBackupVerificationFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", connection: db}
            exp_annotations: {summary: A backup of n/db failed its verification}
      - {alertname: PostgresBackupUnverified, eval_time: 1h}
      - {alertname: PostgresBackupVerificationFailed, eval_time: 1h}
  - name: a schedule that is behind alerts, and so does a controller with no leader
    interval: 5m
    input_series:
      - {series: 'kubectl_pg_schedule_behind{namespace="n",schedule="s"}', values: 1x20}
      - {series: 'kubectl_pg_leader{pod="a"}', values: 1x5}
      - {series: 'kubectl_pg_leader{pod="b"}', values: 0x20}
    alert_rule_test:
      - alertname: PostgresBackupScheduleBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", schedule: s}
            exp_annotations: {summary: A due backup of n/s is missing or has failed}
      - {alertname: PostgresBackupControllerDown, eval_time: 20m}
      - alertname: PostgresBackupControllerDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No kubectl pg controller is leading, so no backup starts"}
  - name: a cluster alerts when it cannot commit or lacks an instance for long, and not for a failover
    interval: 5m
    input_series:
      - {series: 'kubectl_pg_cluster_writable{namespace="n",cluster="c"}', values: 1 0 1 0x5}
      - {series: 'kubectl_pg_cluster_instances{namespace="n",cluster="c"}', values: 3x8}
      - {series: 'kubectl_pg_cluster_ready_instances{namespace="n",cluster="c"}', values: 3 2 3 1x5}
    alert_rule_test:
      - {alertname: PostgresClusterNotWritable, eval_time: 5m}
      - {alertname: PostgresClusterDegraded, eval_time: 20m}
      - alertname: PostgresClusterNotWritable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", cluster: c}
            exp_annotations: {summary: n/c cannot commit}
      - alertname: PostgresClusterDegraded
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", cluster: c}
            exp_annotations: {summary: An instance of n/c is not ready}
  - name: an archive alerts when it falls behind or has a new gap, and not while it is suspended
    interval: 5m
    input_series:
      - {series: 'kubectl_pg_archive_ready{namespace="n",archive="a"}', values: 1 0x30}
      - {series: 'kubectl_pg_archive_suspended{namespace="n",archive="a"}', values: 0x30}
      - {series: 'kubectl_pg_archive_lag_seconds{namespace="n",archive="a"}', values: 0+300x30}
      - {series: 'kubectl_pg_archive_slot_bytes{namespace="n",archive="a"}', values: 0+400000000x30}
      - {series: 'kubectl_pg_archive_last_gap_timestamp_seconds{namespace="n",archive="a"}', values: 0 0 600x30}
      - {series: 'kubectl_pg_archive_gaps{namespace="n",archive="a"}', values: 0 0 1x30}
      - {series: 'kubectl_pg_archive_verification_failed{namespace="n",archive="a"}', values: 0 1x30}
      - {series: 'kubectl_pg_archive_ready{namespace="n",archive="paused"}', values: 0x30}
      - {series: 'kubectl_pg_archive_suspended{namespace="n",archive="paused"}', values: 1x30}
      - {series: 'kubectl_pg_archive_lag_seconds{namespace="n",archive="paused"}', values: 900x30}
    alert_rule_test:
      - {alertname: PostgresArchiveBehind, eval_time: 0m}
      - alertname: PostgresArchiveBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", archive: a}
            exp_annotations: {summary: The archive n/a is behind its server}
      - {alertname: PostgresArchiveSuspended, eval_time: 30m}
      - alertname: PostgresArchiveSuspended
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", archive: paused}
            exp_annotations: {summary: "The archive n/paused is suspended, and its slot grows"}
      - {alertname: PostgresArchiveNotReady, eval_time: 20m}
      - alertname: PostgresArchiveNotReady
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", archive: a}
            exp_annotations: {summary: The present of n/a cannot be recovered}
      - {alertname: PostgresArchiveGap, eval_time: 5m}
      - alertname: PostgresArchiveGap
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", archive: a}
            exp_annotations: {summary: The archive n/a has a new gap}
      - {alertname: PostgresArchiveGap, eval_time: 2h}
      - {alertname: PostgresArchiveSlotLarge, eval_time: 10m}
      - alertname: PostgresArchiveSlotLarge
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", archive: a}
            exp_annotations: {summary: The server keeps over 1 GiB of WAL for n/a}
      - alertname: PostgresArchiveVerificationFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", archive: a}
            exp_annotations: {summary: The archive n/a failed a verification}
  - name: a copy or a notification alerts once its first tries have failed
    interval: 5m
    input_series:
      - {series: 'kubectl_pg_schedule_copy_failed{namespace="n",schedule="s"}', values: 1x10}
      - {series: 'kubectl_pg_connection_notification_failed{namespace="n",connection="db"}', values: 1x10}
    alert_rule_test:
      - {alertname: PostgresBackupCopyFailed, eval_time: 10m}
      - alertname: PostgresBackupCopyFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", schedule: s}
            exp_annotations: {summary: The newest backup of n/s has no second copy}
      - {alertname: PostgresBackupNotificationFailed, eval_time: 10m}
      - alertname: PostgresBackupNotificationFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", connection: db}
            exp_annotations: {summary: A notification of n/db was not delivered}

  - name: a volume that is nearly full or fills fast, and an old transaction id
    interval: 1m
    input_series:
      - {series: 'kubectl_pg_instance_volume_bytes{namespace="n", pod="full"}', values: 1000x400}
      - {series: 'kubectl_pg_instance_volume_free_bytes{namespace="n", pod="full"}', values: 50x400}
      - {series: 'kubectl_pg_instance_volume_bytes{namespace="n", pod="filling"}', values: 1000x400}
      - {series: 'kubectl_pg_instance_volume_free_bytes{namespace="n", pod="filling"}', values: 500-0.5x400}
      - {series: 'kubectl_pg_instance_volume_bytes{namespace="n", pod="steady"}', values: 1000x400}
      - {series: 'kubectl_pg_instance_volume_free_bytes{namespace="n", pod="steady"}', values: 300x400}
      - {series: 'kubectl_pg_instance_transaction_id_age{namespace="n", cluster="c", database="old"}', values: 1.2e9x400}
      - {series: 'kubectl_pg_instance_transaction_id_age{namespace="n", cluster="c", database="usual"}', values: 2e8x400}
    alert_rule_test:
      - eval_time: 6h
        alertname: PostgresVolumeFilling
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", pod: full}
            exp_annotations: {summary: The volume of n/full is filling up}
          - exp_labels: {severity: critical, namespace: "n", pod: filling}
            exp_annotations: {summary: The volume of n/filling is filling up}
      - eval_time: 6h
        alertname: PostgresWraparoundNear
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", cluster: c, database: old}
            exp_annotations: {summary: Database old of n/c needs a vacuum}
