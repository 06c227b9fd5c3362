apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  LEVEL: $(NOT_EXPANDED)
  app.conf: "listen 8080 \U0001F6A2\n"
binaryData:
  seed: /wA=
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: shop
  labels: {app: web, tier: front}
  annotations:
    owner: payments
    berth/ready-deadline: 90s
    berth/rollback: "false"
    berth/update: overlap
spec:
  restartPolicy: Always
  terminationGracePeriodSeconds: 20
  nodeSelector: {role: web}
  hostNetwork: false
  hostUsers: true
  shareProcessNamespace: false
  runtimeClassName: runc
  serviceAccountName: default
  hostname: front
  hostAliases:
  - {ip: 10.0.0.5, hostnames: [db, db.internal]}
  dnsPolicy: None
  dnsConfig:
    nameservers: [10.0.0.2]
    searches: [shop.internal]
    options:
    - {name: ndots, value: "2"}
    - {name: edns0}
  imagePullSecrets:
  - name: registry-login
  securityContext:
    runAsUser: 1000
    runAsGroup: 3000
    runAsNonRoot: true
    fsGroup: 2000
    supplementalGroups: [4000]
    supplementalGroupsPolicy: Merge
    seccompProfile: {type: Localhost, localhostProfile: web.json}
    appArmorProfile: {type: Unconfined}
    sysctls:
    - {name: net.core.somaxconn, value: "1024"}
  initContainers:
  - name: prepare
    image: r.example/prepare:1
    imagePullPolicy: Never
  - name: proxy
    image: r.example/proxy:1
    restartPolicy: Always
    startupProbe:
      exec: {command: [/ready]}
  containers:
  - name: web
    image: r.example/web:2
    imagePullPolicy: IfNotPresent
    command: [/web]
    args: [--ip=$(IP)]
    workingDir: /srv
    stdin: true
    tty: true
    envFrom:
    - prefix: APP_
      configMapRef: {name: settings}
    - secretRef: {name: web-env, optional: true}
    env:
    - {name: PLAIN, value: text}
    - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
    - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
    - {name: TIER, valueFrom: {fieldRef: {fieldPath: "metadata.labels['tier']"}}}
    - {name: CORES, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
    - {name: PROXY_MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory, containerName: proxy}}}
    - {name: LEVEL, valueFrom: {configMapKeyRef: {name: settings, key: LEVEL}}}
    - {name: ABSENT, valueFrom: {configMapKeyRef: {name: settings, key: absent, optional: true}}}
    - {name: PASSWORD, valueFrom: {secretKeyRef: {name: projects/p/secrets/db/versions/3, key: password}}}
    ports:
    - {name: http, containerPort: 8080, hostPort: 80}
    - {containerPort: 53, hostPort: 53, hostIP: 127.0.0.1, protocol: UDP}
    resources:
      requests: {cpu: 250m}
      limits: {cpu: "1.5", memory: 128Mi}
    securityContext:
      runAsUser: 1001
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      procMount: Default
      capabilities: {add: [NET_BIND_SERVICE], drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
    startupProbe:
      tcpSocket: {port: http, host: 127.0.0.1}
    readinessProbe:
      httpGet:
        path: /healthz
        port: http
        host: localhost
        scheme: HTTPS
        protocol: HTTP1
        httpHeaders: [{name: X-Probe, value: ready}]
      initialDelaySeconds: 1
      periodSeconds: 2
      timeoutSeconds: 3
      successThreshold: 4
      failureThreshold: 5
    livenessProbe:
      grpc: {port: 9090, service: web, mode: Plaintext}
    lifecycle:
      postStart:
        httpGet: {port: 8080}
      preStop:
        sleep: {seconds: 5}
      stopSignal: SIGQUIT
    volumeMounts:
    - {name: logs, mountPath: /logs, subPathExpr: $(TIER), mountPropagation: HostToContainer}
    - {name: cache, mountPath: /cache, readOnly: true, recursiveReadOnly: Disabled}
    - {name: disk, mountPath: /data}
    - {name: config, mountPath: /etc/app.conf, subPath: app.conf}
  volumes:
  - name: logs
    hostPath: {path: /var/log/web, type: DirectoryOrCreate}
  - name: cache
    emptyDir: {medium: Memory, sizeLimit: 1G}
  - name: disk
    gcePersistentDisk: {pdName: data, fsType: xfs, partition: 2, readOnly: true}
  - name: config
    configMap: {name: settings, defaultMode: 0440}
  - name: tls
    secret: {secretName: tls, optional: true}
  - name: facts
    downwardAPI:
      items:
      - {path: labels, fieldRef: {fieldPath: metadata.labels}}
      - {path: memory, resourceFieldRef: {containerName: web, resource: limits.memory, divisor: 1Mi}}
  - name: all
    projected:
      defaultMode: 256
      sources:
      - configMap:
          name: settings
          items: [{key: seed, path: random/seed, mode: 0600}]
      - secret:
          name: tls
          items: [{key: tls.key, path: key}]
      - downwardAPI:
          items: [{path: name, fieldRef: {fieldPath: metadata.name}}]
