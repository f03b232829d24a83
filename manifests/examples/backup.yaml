apiVersion: kubectl-pg.dev/v1alpha1
kind: Backup
metadata:
  name: before-migration
spec:
  connection: db
  store: s3
  incremental: true
  maxBytesPerSecond: 50000000
