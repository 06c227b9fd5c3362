apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: web
  annotations:
    berth/min-ready: 30s
    berth/rollback-window: 1h
    berth/shared-volumes: uploads, /var/cache/
    berth/auto-update: 5m
spec:
  minReadySeconds: 30
  template:
    spec:
      containers:
      - name: app
        image: example.com/web:stable
        volumeMounts: [{name: uploads, mountPath: /uploads}]
      volumes: [{name: uploads, hostPath: {path: /srv/uploads}}]
