# A throwaway PostgreSQL for the demo. Its password is in the Secret db-app.
apiVersion: v1
kind: Service
metadata: {name: postgres}
spec: {selector: {app: postgres}, ports: [{port: 5432}]}
---
apiVersion: v1
kind: Pod
metadata: {name: postgres, labels: {app: postgres}}
spec:
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 999, fsGroup: 999, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: postgres
      image: postgres:18
      env: [{name: PGDATA, value: /data/pg}]
      command: [bash, -ec]
      args:
        - |
          if [ ! -d $PGDATA ]; then
            initdb --no-sync --auth-local=trust --auth-host=scram-sha-256 --pwfile=/secret/password
            echo 'host all,replication all all scram-sha-256' >>$PGDATA/pg_hba.conf
          fi
          exec postgres -c listen_addresses='*' -c max_slot_wal_keep_size=2GB
      readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 1}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: data, mountPath: /data}, {name: secret, mountPath: /secret}]
  volumes: [{name: data, emptyDir: {}}, {name: secret, secret: {secretName: db-app}}]
