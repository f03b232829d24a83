apiVersion: kubectl-pg.dev/v1alpha1
kind: PostgresCluster
metadata:
  name: shop
spec:
  instances: 3
  version: "18"
  storageSize: 100Gi
  backupSchedule: "0 4 * * *"
  backupRetention:
    keepDaily: 14
  parameters:
    work_mem: 8MB
    max_connections: "200"
  pod:
    resources:
      limits:
        memory: 4Gi
