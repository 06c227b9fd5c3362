# A job that runs once per manifest change and once per boot. `berth wait report` returns its exit code.
# Key: berth-pod-report
apiVersion: batch/v1
kind: Job
metadata:
  name: report
spec:
  activeDeadlineSeconds: 600
  backoffLimit: 2
  template:
    spec:
      restartPolicy: OnFailure
      containers:
      - name: report
        image: busybox:1.37
        command: [du, -sh, /host-logs]
        volumeMounts:
        - {name: logs, mountPath: /host-logs, readOnly: true}
      volumes:
      - name: logs
        hostPath: {path: /var/log, type: Directory}
