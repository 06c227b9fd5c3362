# An unprivileged init container, sidecar and server that share a volume. The server listens on port 8080.
# Key: berth-pod-clock
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clock
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 5
      securityContext: {runAsUser: 65534, runAsGroup: 65534, runAsNonRoot: true}
      initContainers:
      - name: setup
        image: busybox:1.37
        command: [sh, -c, 'echo "$VM" >/site/vm']
        env:
        - name: VM
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        volumeMounts: &site
        - {name: site, mountPath: /site}
      - name: ticker
        image: busybox:1.37
        restartPolicy: Always
        command: [sh, -c, 'trap exit TERM; while date >/site/index.html; do sleep 1 & wait; done']
        volumeMounts: *site
      containers:
      - name: server
        image: busybox:1.37
        command: [sh, -c, 'trap exit TERM; httpd -f -p 8080 -h /site & wait']
        ports:
        - {containerPort: 8080, hostPort: 8080}
        readinessProbe:
          httpGet: {path: /, port: 8080}
        securityContext:
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        volumeMounts: *site
      volumes:
      - name: site
        emptyDir: {medium: Memory}
