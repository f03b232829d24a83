# Your own CronJob, to use in place of a BackupSchedule. It does not prune or verify backups.
# Its Job fails when the backup fails. Set the image, the schedule and the command's flags.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pg-backup
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pg-backup
rules:
  - apiGroups: [kubectl-pg.dev]
    resources: [postgresconnections, backupstores]
    verbs: [get, list]
  - apiGroups: [kubectl-pg.dev]
    resources: [backups]
    verbs: [create, get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pg-backup
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pg-backup}
subjects:
  - {kind: ServiceAccount, name: pg-backup}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: pg-backup
spec:
  schedule: "0 4 * * *"
  timeZone: UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: pg-backup
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: backup
              image: REGISTRY/kubectl-pg:0.1.0
              command: [kubectl-pg, backup, create]
              resources:
                requests: {cpu: 10m, memory: 16Mi}
                limits: {memory: 64Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
