# The instances of every PostgresCluster. Add the label that your Prometheus selects PodMonitors by.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kubectl-pg-instances
  namespace: kubectl-pg-system
spec:
  namespaceSelector:
    any: true
  selector:
    matchExpressions:
      - {key: kubectl-pg.dev/cluster, operator: Exists}
  podMetricsEndpoints:
    - port: agent
      interval: 60s
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_kubectl_pg_dev_cluster]
          targetLabel: cluster
