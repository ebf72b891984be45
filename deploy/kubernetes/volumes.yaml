# Your own export fills this with logs/ and products.csv. User 1000 must be able to read them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: nextitem-data
spec:
  accessModes: [ReadWriteMany]
  storageClassName: shared-files # Name one of yours that several nodes can mount.
  resources:
    requests:
      storage: 20Gi
---
# The run folder. It holds users' histories, so the server does not mount it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: nextitem-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 100Gi
---
# The published versions. The job writes them, and every server reads them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: nextitem-models
spec:
  accessModes: [ReadWriteMany]
  storageClassName: shared-files # It must also have file locks and atomic renames, as NFS 4 has.
  resources:
    requests:
      storage: 20Gi
