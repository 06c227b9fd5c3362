# A web server that follows its tag. Berth checks the registry every 5 minutes and deploys a new image, with rollback.
# Both revisions may write to the uploads directory at once, so updates overlap.
# Key: berth-pod-site
apiVersion: v1
kind: Pod
metadata:
  name: site
  annotations:
    berth/auto-update: 5m
    berth/min-ready: 30s
    berth/shared-volumes: uploads
spec:
  containers:
  - name: nginx
    image: nginx:stable
    ports:
    - {name: http, containerPort: 80, hostPort: 8080}
    readinessProbe:
      httpGet: {path: /, port: http}
    volumeMounts:
    - {name: uploads, mountPath: /usr/share/nginx/html/uploads}
  volumes:
  - name: uploads
    hostPath: {path: /srv/uploads}
