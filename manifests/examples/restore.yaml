apiVersion: kubectl-pg.dev/v1alpha1
kind: Restore
metadata:
  name: undo-migration
spec:
  source:
    backup: before-migration
  target:
    database: shop_before
