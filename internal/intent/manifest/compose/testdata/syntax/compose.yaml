# The short and long syntaxes, in a file that needs no neighbors.
name: syntax
services:
  short:
    image: registry.test/short:${TAG:-1.0}
    container_name: short-name
    entrypoint: /bin/run --flag "two words" 'single $$quoted' back\ slash
    command: serve --root=${ROOT-/srv} ${UNSET:+--never} && dropped
    user: 1000:staff
    working_dir: /srv
    restart: on-failure:5
    environment:
      - PLAIN=value
      - EQUALS=a=b
      - EMPTY=
      - INHERITED
      - PLAIN=last
      - NESTED=${A:-${B:-inner}}-$${LITERAL}-$$(KUBERNETES)
      - PROJECT=${COMPOSE_PROJECT_NAME}
    ports:
      - 8080:80
      - 3000
      - "127.0.0.1:5353:53/udp"
      - "9000-9002:7000-7002"
      - "[::1]:8443:443"
    volumes:
      - data:/data
      - named:/named:ro
      - /var/lib/anonymous/
      - /etc/localtime:/etc/localtime:ro,z
      - ./state:/state
      - ./state/cache:/cache:ro
      - data:/replaced
      - named:/replaced
    tmpfs: /run
    networks: [front, back]
    depends_on: [long]
    healthcheck:
      test: wget -q -O- "http://localhost/$$PAGE" || exit 1
    mem_limit: 1.5g
  long:
    image: registry.test/long@sha256:0000000000000000000000000000000000000000000000000000000000000000
    entrypoint: []
    command: [sh, -c, 'echo "$$HOME" | tr a b', ""]
    environment:
      NUMBER: 5432
      QUOTED: "1.10"
      BOOLEAN: true
      WORD: no
      INHERITED:
      MULTILINE: |
        one
        two
    ports:
      - {target: 80, published: "8081"}
      - {target: 53, published: 5354, protocol: udp, host_ip: 127.0.0.2, mode: host}
    volumes:
      - {type: volume, source: data, target: /data, read_only: true, volume: {nocopy: true}}
      - {type: volume, source: existing, target: /existing}
      - {type: bind, source: /var/log, target: /logs}
      - {type: tmpfs, target: /scratch, tmpfs: {size: 1m}}
    networks:
      back: {aliases: [database]}
    healthcheck:
      test: [CMD, check, --quiet]
    deploy:
      resources:
        limits: {memory: 512M}
  linked:
    image: registry.test/linked
    command: >
      sh -c "first;
      second"
    links: [migrate]
    depends_on:
      long: {condition: service_healthy}
      debug: {condition: service_started, required: false}
  migrate:
    image: registry.test/migrate
    network_mode: host
  debug:
    image: registry.test/debug
    profiles: [debug]
networks:
  front:
  back: {internal: true}
volumes:
  data:
  named: {name: explicit-name}
  existing: {external: true}
