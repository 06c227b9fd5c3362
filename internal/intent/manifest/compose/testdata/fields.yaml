# Each kind of nested value once.
services:
  web:
    extends: {service: db}
    command: [a]
    environment: [A=1]
    user: a:b
    group_add: [a]
    depends_on: {db: {condition: service_healthy}}
    links: [db:a]
    volumes_from: [db]
    healthcheck: {test: [CMD, a]}
    pre_start: [{command: a, environment: {B: 1}}]
    pre_stop: [{command: a}]
    logging: {options: {max-size: 1m, max-file: 2}}
    ports: ["80:80", {target: 81, published: 81, host_ip: 127.0.0.1}]
    expose: [82]
    networks: {back: {aliases: [a]}}
    extra_hosts: {a: [10.0.0.1]}
    volumes: [./conf:/a:ro, {type: bind, source: ./b, target: /b}, {type: volume, source: data, target: /c, volume: {subpath: a}}]
    tmpfs: [/d]
    configs: [{source: a, target: /e, mode: 0400}]
    secrets: [a]
    security_opt: [apparmor=a]
    sysctls: {net.a: 1}
    ulimits: {nofile: {soft: 1, hard: 1}}
    devices: [{source: /dev/a}]
    gpus: [{count: 1}]
    annotations: [berth/min-ready=1s]
    x-berth: {shared_volumes: [./b]}
  db: {image: a, environment: {A: 2}, networks: [back], volumes: [/f]}
jobs:
  backup: {image: a, triggers: {schedule: [{cron: "@daily"}]}}
networks: {back: {external: {name: a}}}
volumes: {data: {name: a}}
configs: {a: {file: conf/a}}
secrets: {a: {external: true}}
x-berth: {files: {conf: {directory: true}, conf/a: {text: a}}}
