apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  annotations: {berth/stop-grace: 45s, berth/deletion-grace: 1m}
spec:
  replicas: 1
  paused: false
  strategy: {type: Recreate}
  template:
    metadata:
      labels: {app: worker}
      annotations: {berth/deletion-grace: 0s}
    spec:
      terminationGracePeriodSeconds: 5
      hostPID: true
      hostIPC: true
      hostnameOverride: worker.example
      serviceAccount: default
      containers:
      - name: worker
        artifact:
          url: https://releases.example/worker.tar.zst
          sha256: 5F70BF18A086007016E948B04AED3B82103A36BEA41755B6CDDFAF10ACE3C6EF
        command: [bin/worker]
        workingDir: share
        securityContext: {runAsUser: worker}
        ports:
        - containerPort: 9000
