id: shop
run_as: deploy
readonly: true
artifact_registry: https://registry.example
termination_grace_period: 90
status_port: 8443
status_http: false
status: {port: 1, path: health, http: false, localhost_only: true}
resource_limits:
  cgroup: {cpus: 4, memory: 2G}
metadata:
  annotations: {berth/ready-deadline: 1m}
config:
  workers: 4
launchables:
  migrate:
    launchable_type: hoist
    restart_policy: never
    version:
      id: v7
      artifact_name: shop-migrations
      tags: {arch: amd64}
  proxy:
    launchable_type: docker
    image:
      name: r.example/team/proxy
      sha256: 5f70bf18a086007016e948b04aed3b82103a36bea41755b6cddfaf10ace3c6ef
    entrypoint: [/proxy, --quiet]
    cgroup: {cpus: 1, memory: 64M}
    postStart:
      exec: {command: [/enable]}
    preStop:
      exec: {command: [/disable]}
  web:
    launchable_type: hoist
    location: gs://releases/web.tar.gz
    digest_location: gs://releases/web.sum
    digest_signature_location: gs://releases/web.sum.sig
    entry_points: [bin/serve, bin/workers/]
    no_halt_on_update: true
    restart_timeout: 10s
    cgroup: {cpus: 2, memory: 512M}
    env: {THREADS: 8, DEBUG: "no"}
