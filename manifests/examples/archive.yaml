# The connection needs spec.replication.
apiVersion: kubectl-pg.dev/v1alpha1
kind: WalArchive
metadata:
  name: db
spec:
  connection: db
  store: s3
  keepForSeconds: 1209600 # 14 days
  baseCron: "0 2 * * *"
  verify: true
