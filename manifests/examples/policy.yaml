apiVersion: kubectl-pg.dev/v1alpha1
kind: BackupPolicy
metadata:
  name: nightly
spec:
  namespaceSelector:
    matchLabels:
      backup: nightly
  store:
    bucket: my-bucket
    prefix: postgres
    secret:
      name: s3-keys
  schedule:
    cron: "0 2 * * *"
    timeZone: Europe/Berlin
    spreadSeconds: 10800
    retention:
      keepDaily: 7
      keepWeekly: 4
