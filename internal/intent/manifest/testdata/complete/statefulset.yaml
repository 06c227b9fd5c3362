apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
  namespace: shop
  annotations: {berth/seed-volumes: backups}
spec:
  replicas: 1
  ordinals: {start: 2}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {partition: 0, maxSurge: 0}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      volumeMode: Filesystem
      resources:
        requests: {storage: 10Gi}
  template:
    metadata:
      labels: {app: db}
    spec:
      automountServiceAccountToken: false
      shareProcessNamespace: true
      podNetwork: Default
      setHostnameAsFQDN: false
      os: {name: linux}
      resources:
        limits: {memory: 1Gi}
      securityContext:
        supplementalGroupsPolicy: Strict
        appArmorProfile: {type: Localhost, localhostProfile: postgres}
      containers:
      - name: db
        image: postgres:18
        hostCgroupNamespace: false
        terminationMessagePath: /tmp/last-error
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          cgroupOptions: {mountMode: ReadOnly}
        env:
        - name: POD
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: MEMORY_MIB
          valueFrom:
            resourceFieldRef: {resource: limits.memory, divisor: 1Mi}
        - name: MILLICORES
          valueFrom:
            resourceFieldRef: {resource: limits.cpu, divisor: 1m}
        livenessProbe:
          tcpSocket: {port: 5432}
          terminationGracePeriodSeconds: 5
        volumeMounts:
        - {name: data, mountPath: /var/lib/postgresql}
        - {name: backups, mountPath: /backups, recursiveReadOnly: Enabled}
      volumes:
      - name: backups
        persistentVolumeClaim: {claimName: backups, readOnly: true}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: backups}
spec:
  accessModes: [ReadWriteMany]
