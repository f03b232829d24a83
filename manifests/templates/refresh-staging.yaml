# Each Sunday, this replaces the database of the connection `staging` with the latest backup of the
# connection `prod`. Add `staging` with:
#
#   --restore-from prod --allow-restore Replace --mask mask.yaml --mask-key-secret mask-key
#
# The masking rules belong to that connection, so this Job cannot skip them. Without them, staging
# gets every real value. When a migration adds a column, the Job fails and staging stays as it is,
# until you add what `kubectl pg connection mask-draft staging` prints. See docs/masking.md.
#
# Apply this in production's namespace. Whoever controls the namespace that it runs in can read the
# unmasked backup.
#
# Set the image, the schedule and the flags. The names of the two databases are read from the
# connections' Secrets: name your Secrets under `env`, or give each variable a `value`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pg-refresh
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pg-refresh
rules:
  - apiGroups: [kubectl-pg.dev]
    resources: [postgresconnections, backupstores, backups]
    verbs: [get, list]
  - apiGroups: [kubectl-pg.dev]
    resources: [restores]
    verbs: [create, get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pg-refresh
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pg-refresh}
subjects:
  - {kind: ServiceAccount, name: pg-refresh}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: pg-refresh
spec:
  schedule: "0 5 * * 0"
  timeZone: UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: pg-refresh
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: refresh
              image: REGISTRY/kubectl-pg:0.1.0
              command: [kubectl-pg, restore, create]
              args:
                - --backup=latest
                - --from=prod
                - --source-database=$(PROD_DATABASE)
                - --to=staging
                - --database=$(STAGING_DATABASE)
                - --replace
                - --yes
                - --no-owner
                - --no-acl
              env:
                - name: PROD_DATABASE
                  valueFrom:
                    secretKeyRef: {name: prod, key: dbname}
                - name: STAGING_DATABASE
                  valueFrom:
                    secretKeyRef: {name: staging, key: dbname}
              resources:
                requests: {cpu: 10m, memory: 16Mi}
                limits: {memory: 64Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
