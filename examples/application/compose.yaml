# A web application behind HTTPS, with a database, a cache, a migration and a nightly backup.
# docs/guides/applications.md explains it.
name: notes

x-database-client: &database-client
  PGHOST: db
  PGUSER: postgres
  PGPASSWORD: ${DB_PASSWORD:?copy .env.example to .env}
  PGSSLMODE: disable

services:
  caddy:
    image: caddy:2
    restart: always
    ports:
      - "80:80"
      - "${HTTPS_PORT:-443}:443"
    environment:
      DOMAIN: ${DOMAIN:?}
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    networks: [frontend]
    depends_on:
      web: {condition: service_healthy}

  web:
    image: ${NOTES_IMAGE:?}
    restart: always
    read_only: true
    environment:
      <<: *database-client
      REDIS_ADDRESS: redis:6379
    healthcheck:
      test: [CMD, /notes, check]
      interval: 10s
    networks: [frontend, backend]
    depends_on:
      db: {condition: service_healthy}
      redis: {condition: service_healthy}
      migrate: {condition: service_completed_successfully}

  migrate:
    image: ${NOTES_IMAGE:?}
    command: [migrate]
    environment: *database-client
    networks: [backend]
    depends_on:
      db: {condition: service_healthy}

  db:
    image: postgres:18
    restart: always
    shm_size: 128m
    environment:
      POSTGRES_PASSWORD: ${DB_PASSWORD:?}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 10s
    volumes:
      - database:/var/lib/postgresql
      - backups:/backups:ro
    networks: [backend]

  redis:
    image: redis:8
    restart: always
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 10s
    networks: [backend]

  backup:
    image: postgres:18
    command: [sh, /backup.sh]
    environment: *database-client
    volumes:
      - ./backup.sh:/backup.sh:ro
      - backups:/backups
    networks: [backend]
    depends_on:
      db: {condition: service_healthy}
    x-berth:
      schedule: "0 3 * * *"
      time_zone: UTC

networks:
  frontend:
  backend:
    internal: true

volumes:
  certificates:
  database:
  backups:
