# An unmodified konlet declaration. It serves port 80 on the host network.
# Key: berth-container-declaration
spec:
  containers:
  - name: web
    image: nginx:1.27
    env:
    - {name: TZ, value: UTC}
    volumeMounts:
    - {name: cache, mountPath: /var/cache/nginx}
  volumes:
  - name: cache
    emptyDir: {medium: Memory}
  restartPolicy: Always
