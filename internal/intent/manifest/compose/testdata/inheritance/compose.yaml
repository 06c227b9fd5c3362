# Anchors and extends.
name: inheritance
x-common: &common
  image: registry.test/app:2
  environment: &environment
    LEVEL: info
    REGION: eu
  volumes: [data:/data]
services:
  merged:
    <<: *common
    environment:
      <<: *environment
      LEVEL: debug
  base:
    <<: *common
    entrypoint: [/app]
    command: [serve, --all]
    ports: ["8000:80"]
    depends_on:
      merged: {condition: service_healthy}
    healthcheck: {test: [CMD, /app, check]}
  child:
    extends: base
    command: work
    environment: [LEVEL=warning, QUEUE=mail]
    ports: !override ["8001:80"]
    volumes: [/srv/spool:/spool, other:/data]
    depends_on: [base, merged]
  grandchild:
    extends: {service: child}
    image: registry.test/app:3
    environment:
      REGION:
      QUEUE: reports
    ports: !reset []
    healthcheck: {test: /app status}
volumes:
  data:
  other:
