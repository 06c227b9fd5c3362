kind: StatefulSet
metadata:
  name: db
spec:
  serviceName: peers
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
      - {name: db, image: db}
---
kind: Service
metadata:
  name: peers
spec:
  clusterIP: None
  selector: {app: db}
