# A web server on port 80. After a change to the Pod or the ConfigMap, traffic switches when the new revision is ready.
# Key: berth-pod-web
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
  - name: nginx
    image: nginx:1.27
    ports:
    - {name: http, containerPort: 80, hostPort: 80}
    readinessProbe:
      httpGet: {path: /, port: http}
    resources:
      limits: {cpu: 500m, memory: 128Mi}
    volumeMounts:
    - {name: site, mountPath: /usr/share/nginx/html}
  volumes:
  - name: site
    configMap: {name: site}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: site
data:
  index.html: |
    Hello from Berth
