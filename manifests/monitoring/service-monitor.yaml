# For the Prometheus Operator. Add the label that your Prometheus selects ServiceMonitors by.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: kubectl-pg
  namespace: kubectl-pg-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/part-of: kubectl-pg
  endpoints:
    - port: metrics
      interval: 60s
      # The label `namespace` is that of a connection or a schedule, not the controller's.
      honorLabels: true
