# A server whose Secret has only a password, with a separate login for restores.
apiVersion: kubectl-pg.dev/v1alpha1
kind: PostgresConnection
metadata:
  name: db
spec:
  host: shop.example.com
  port: 5432
  database: shop
  username: backup
  secret:
    name: backup-login
    keys:
      password: postgres-password
  tls:
    mode: verify-full
    ca:
      name: db-ca
  restore:
    allow: NewDatabase
    secret:
      name: admin-login
