apiVersion: kubectl-pg.dev/v1alpha1
kind: BackupSchedule
metadata:
  name: nightly
spec:
  cron: "0 4 * * *"
  timeZone: Europe/Berlin
  backup:
    connection: db
    store: s3
    incremental: true
  retention:
    keepDaily: 7
    keepWeekly: 4
    keepMonthly: 12
  verify:
    every: 7
