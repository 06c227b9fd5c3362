# A project that berth apply makes self-contained.
name: neighbors
include: [shared/cache.yaml]
services:
  web:
    extends: {file: shared/base.yaml, service: base}
    image: registry.test/web:${WEB_TAG}
    command: serve --password "${PASSWORD:?}"
    env_file:
      - env/web.env
      - {path: env/missing.env, required: false}
    environment:
      - FROM_DOT_ENV
      - OVERRIDDEN=by the service
      - URL=postgres://app:${PASSWORD}@db/app
    ports: ["${WEB_PORT}:80"]
    volumes:
      - ./conf/web.conf:/etc/web.conf:ro
      - ./conf/sites:/etc/sites:ro
      - ${DATA_DIRECTORY}:/data
    depends_on: [cache]
