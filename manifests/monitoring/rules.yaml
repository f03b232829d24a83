# For the Prometheus Operator. What follows `spec:` is also a plain rules file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kubectl-pg
  namespace: kubectl-pg-system
spec:
  groups:
    - name: kubectl-pg
      rules:
        - alert: PostgresBackupOverdue
          # A connection that has never been backed up counts from its creation.
          expr: |
            time() - max by (namespace, connection) (
              kubectl_pg_connection_last_success_timestamp_seconds > 0 or kubectl_pg_connection_created_timestamp_seconds
            ) > max by (namespace, connection) (kubectl_pg_connection_overdue_after_seconds)
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.connection }} has no recent good backup"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresbackupoverdue
        - alert: PostgresBackupFailed
          expr: |
            max by (namespace, connection, reason) (kubectl_pg_connection_last_failure_timestamp_seconds{reason!="Cancelled"})
            > on (namespace, connection) group_left ()
            max by (namespace, connection) (kubectl_pg_connection_last_success_timestamp_seconds)
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.connection }} failed to back up: {{ $labels.reason }}"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresbackupfailed
        - alert: PostgresBackupScheduleBehind
          expr: max by (namespace, schedule) (kubectl_pg_schedule_behind) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "A due backup of {{ $labels.namespace }}/{{ $labels.schedule }} is missing or has failed"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresbackupschedulebehind
        - alert: PostgresBackupVerificationFailed
          expr: max by (namespace, connection) (kubectl_pg_connection_verification_failed) == 1
          labels: {severity: critical}
          annotations:
            summary: "A backup of {{ $labels.namespace }}/{{ $labels.connection }} failed its verification"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresbackupverificationfailed
        - alert: PostgresBackupUnverified
          expr: |
            time() - max by (namespace, connection) (
              kubectl_pg_connection_last_verification_timestamp_seconds > 0 or kubectl_pg_connection_created_timestamp_seconds
            ) > 35 * 86400
            and on (namespace, connection) kubectl_pg_connection_last_success_timestamp_seconds > 0
          labels: {severity: warning}
          annotations:
            summary: "No backup of {{ $labels.namespace }}/{{ $labels.connection }} has been verified for 35 days"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresbackupunverified
        - alert: PostgresBackupCopyFailed
          expr: max by (namespace, schedule) (kubectl_pg_schedule_copy_failed) == 1
          # The third try comes after eleven minutes.
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The newest backup of {{ $labels.namespace }}/{{ $labels.schedule }} has no second copy"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresbackupcopyfailed
        - alert: PostgresBackupNotificationFailed
          expr: max by (namespace, connection) (kubectl_pg_connection_notification_failed) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "A notification of {{ $labels.namespace }}/{{ $labels.connection }} was not delivered"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresbackupnotificationfailed
        - alert: PostgresBackupControllerDown
          expr: absent(kubectl_pg_leader == 1)
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: No kubectl pg controller is leading, so no backup starts
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresbackupcontrollerdown
        - alert: PostgresClusterNotWritable
          expr: max by (namespace, cluster) (kubectl_pg_cluster_writable) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.cluster }} cannot commit"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresclusternotwritable
        - alert: PostgresClusterDegraded
          expr: max by (namespace, cluster) (kubectl_pg_cluster_instances - kubectl_pg_cluster_ready_instances) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "An instance of {{ $labels.namespace }}/{{ $labels.cluster }} is not ready"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresclusterdegraded
        - alert: PostgresVolumeFilling
          # It is nearly full, or 60% full and would be full within a day.
          expr: >-
            min by (namespace, pod) (
              kubectl_pg_instance_volume_free_bytes / kubectl_pg_instance_volume_bytes < 0.1
              or (kubectl_pg_instance_volume_free_bytes / kubectl_pg_instance_volume_bytes < 0.4
                and predict_linear(kubectl_pg_instance_volume_free_bytes[6h], 86400) < 0))
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "The volume of {{ $labels.namespace }}/{{ $labels.pod }} is filling up"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresvolumefilling
        - alert: PostgresWraparoundNear
          # The server stops taking writes at about 2.1 billion.
          expr: max by (namespace, cluster, database) (kubectl_pg_instance_transaction_id_age) > 1e9
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "Database {{ $labels.database }} of {{ $labels.namespace }}/{{ $labels.cluster }} needs a vacuum"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgreswraparoundnear
        - alert: PostgresArchiveNotReady
          expr: max by (namespace, archive) (kubectl_pg_archive_ready + kubectl_pg_archive_suspended) == 0
          # A first base backup may take longer. The alert on the lag is quicker.
          for: 30m
          labels: {severity: critical}
          annotations:
            summary: "The present of {{ $labels.namespace }}/{{ $labels.archive }} cannot be recovered"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresarchivenotready
        - alert: PostgresArchiveBehind
          expr: |
            max by (namespace, archive) (kubectl_pg_archive_lag_seconds) > 120
            unless max by (namespace, archive) (kubectl_pg_archive_suspended) == 1
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "The archive {{ $labels.namespace }}/{{ $labels.archive }} is behind its server"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresarchivebehind
        - alert: PostgresArchiveGap
          expr: |
            time() - max by (namespace, archive) (kubectl_pg_archive_last_gap_timestamp_seconds > 0) < 3600
            or max by (namespace, archive) (delta(kubectl_pg_archive_gaps[1h])) > 0
          labels: {severity: warning}
          annotations:
            summary: "The archive {{ $labels.namespace }}/{{ $labels.archive }} has a new gap"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresarchivegap
        - alert: PostgresArchiveSlotLarge
          expr: max by (namespace, archive) (kubectl_pg_archive_slot_bytes) > 2 ^ 30
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The server keeps over 1 GiB of WAL for {{ $labels.namespace }}/{{ $labels.archive }}"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresarchiveslotlarge
        - alert: PostgresArchiveSuspended
          expr: max by (namespace, archive) (kubectl_pg_archive_suspended) == 1
          # Nothing measures its slot meanwhile.
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: "The archive {{ $labels.namespace }}/{{ $labels.archive }} is suspended, and its slot grows"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresarchivesuspended
        - alert: PostgresArchiveVerificationFailed
          expr: max by (namespace, archive) (kubectl_pg_archive_verification_failed) == 1
          labels: {severity: critical}
          annotations:
            summary: "The archive {{ $labels.namespace }}/{{ $labels.archive }} failed a verification"
            runbook_url: https://github.com/kubectl-pg/kubectl-pg/blob/main/docs/runbooks.md#postgresarchiveverificationfailed
