# Every Ray node mounts this, so it needs a storage class that many pods can write to, such as NFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rl-service-results
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 200Gi}
