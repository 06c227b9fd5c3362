services:
  cache:
    image: registry.test/cache
    volumes: [./cache.conf:/etc/cache.conf:ro]
