metadata:
  annotations:
    berth/rollback: "true"
    berth/stop-grace: 2m
spec:
  restartPolicy: OnFailure
  containers:
  - name: db
    image: r.example/db:16
    command: [/bin/db]
    args: [--dir, /data]
    env:
    - {name: MODE, value: primary}
    stdin: true
    tty: true
    securityContext: {privileged: true}
    volumeMounts:
    - {name: disk, mountPath: /data/}
    - {name: etc, mountPath: /etc/db, readOnly: true}
    - {name: memory, mountPath: /tmp}
  - image: r.example/backup
    volumeMounts:
    - {name: named, mountPath: /backups}
  volumes:
  - name: disk
    gcePersistentDisk: {pdName: data-0, fsType: ext4, partition: 1}
  - name: etc
    hostPath: {path: /etc/db/}
  - name: memory
    emptyDir: {medium: Memory}
  - name: named
    hostPath: {path: backups}
