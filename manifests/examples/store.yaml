# A bucket on AWS. For another S3 service, add its URL as spec.endpoint.
apiVersion: kubectl-pg.dev/v1alpha1
kind: BackupStore
metadata:
  name: s3
spec:
  bucket: my-bucket
  prefix: postgres
  region: eu-central-1
  secret:
    name: s3-keys
  pod:
    resources:
      limits:
        cpu: 2
        memory: 256Mi
