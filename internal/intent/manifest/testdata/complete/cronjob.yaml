apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
  annotations:
    berth/depends-on: db, cache
spec:
  schedule: 30 2 * * mon-fri
  timeZone: Europe/Berlin
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 600
  suspend: true
  successfulJobsHistoryLimit: 5
  failedJobsHistoryLimit: 2
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        metadata:
          labels: {app: report}
        spec:
          restartPolicy: OnFailure
          containers:
          - name: report
            image: report:1
            ports:
            - {name: progress, containerPort: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: report
spec:
  type: ClusterIP
  clusterIP: ""
  selector: {app: report}
  ports:
  - {port: 80, targetPort: progress, protocol: TCP}
