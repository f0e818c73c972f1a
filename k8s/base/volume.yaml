# Every pod writes here, so its storage class must offer ReadWriteMany, and flock.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sfdist-runs
  namespace: sfdist
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
