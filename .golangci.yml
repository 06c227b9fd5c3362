version: "2"
run:
  build-tags: [install, upgrade, wine]
  allow-serial-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - exhaustive
    - gochecknoinits
    - gocritic
    - lll
    - misspell
    - modernize
    - nolintlint
    - revive
    - sloglint
    - unconvert
    - usestdlibvars
  settings:
    errcheck:
      exclude-functions: [golang.org/x/sys/windows.CloseHandle] # as the preset below does for Close
    exhaustive:
      default-signifies-exhaustive: true
    lll:
      line-length: 140
    misspell:
      locale: US
      ignore-rules: [lustre] # the filesystem
    sloglint:
      forbidden-keys: [err]
      key-naming-case: snake
      static-msg: true
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        # docs/design/architecture.md describes the layers. A group imports neither a higher one nor another on its own layer.
        layer-0-platform:
          files: ["**/internal/platform/**", "!$test"]
          list-mode: lax
          allow: [berth/internal/platform]
          deny: [{ pkg: berth/, desc: "platform is on layer 0 and imports only lower layers" }]
        layer-1-pod:
          files: ["**/internal/pod/**", "!$test"]
          list-mode: lax
          allow: [berth/internal/platform, berth/internal/pod]
          deny: [{ pkg: berth/, desc: "pod is on layer 1 and imports only lower layers" }]
        layer-1-manager:
          files: ["**/internal/manager/**", "!$test"]
          list-mode: lax
          allow: [berth/internal/platform, berth/internal/manager]
          deny: [{ pkg: berth/, desc: "manager is on layer 1 and imports only lower layers" }]
        layer-2-state:
          files: ["**/internal/state/**", "!$test"]
          list-mode: lax
          allow: [berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state]
          deny: [{ pkg: berth/, desc: "state is on layer 2 and imports only lower layers" }]
        layer-3-api:
          files: ["**/internal/api/**", "!$test"]
          list-mode: lax
          allow: [berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state, berth/internal/api]
          deny: [{ pkg: berth/, desc: "api is on layer 3 and imports only lower layers" }]
        layer-3-metadata:
          files: ["**/internal/metadata/**", "!$test"]
          list-mode: lax
          allow: [berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state, berth/internal/metadata]
          deny: [{ pkg: berth/, desc: "metadata is on layer 3 and imports only lower layers" }]
        layer-4-resource:
          files: ["**/internal/resource/**", "!$test"]
          list-mode: lax
          allow: [
            berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state, berth/internal/api,
            berth/internal/metadata, berth/internal/resource
            ]
          deny: [{ pkg: berth/, desc: "resource is on layer 4 and imports only lower layers" }]
        layer-5-intent:
          files: ["**/internal/intent/**", "!$test"]
          list-mode: lax
          allow: [
            berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state, berth/internal/api,
            berth/internal/metadata, berth/internal/resource, berth/internal/intent
            ]
          deny: [{ pkg: berth/, desc: "intent is on layer 5 and imports only lower layers" }]
        layer-5-supervisor:
          files: ["**/internal/supervisor/**", "!$test"]
          list-mode: lax
          allow: [
            berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state, berth/internal/api,
            berth/internal/metadata, berth/internal/resource, berth/internal/supervisor
            ]
          deny: [{ pkg: berth/, desc: "supervisor is on layer 5 and imports only lower layers" }]
        layer-5-compat:
          files: ["**/internal/compat/**", "!$test"]
          list-mode: lax
          allow: [
            berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state, berth/internal/api,
            berth/internal/metadata, berth/internal/resource, berth/internal/compat
            ]
          deny: [{ pkg: berth/, desc: "compat is on layer 5 and imports only lower layers" }]
        layer-6-reconciler:
          files: ["**/internal/reconciler/**", "!$test"]
          list-mode: lax
          allow: [
            berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state, berth/internal/api,
            berth/internal/metadata, berth/internal/resource, berth/internal/intent, berth/internal/supervisor, berth/internal/compat,
            berth/internal/reconciler
            ]
          deny: [{ pkg: berth/, desc: "reconciler is on layer 6 and imports only lower layers" }]
        layer-6-cfg:
          files: ["**/internal/cfg/**", "!$test"]
          list-mode: lax
          allow: [
            berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state, berth/internal/api,
            berth/internal/metadata, berth/internal/resource, berth/internal/intent, berth/internal/supervisor, berth/internal/compat,
            berth/internal/cfg
            ]
          deny: [{ pkg: berth/, desc: "cfg is on layer 6 and imports only lower layers" }]
        layer-7-modules:
          files: ["**/internal/modules/**", "!$test"]
          list-mode: lax
          allow: [
            berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state, berth/internal/api,
            berth/internal/metadata, berth/internal/resource, berth/internal/intent, berth/internal/supervisor, berth/internal/compat,
            berth/internal/reconciler, berth/internal/cfg, berth/internal/modules/consul/node, berth/internal/modules/health/healthz,
            berth/internal/modules/logs/cloudlog
            ]
          deny: [{ pkg: berth/, desc: "modules is on layer 7 and imports only lower layers, and no other module" }]
        layer-7-fleet:
          files: ["**/internal/fleet/**", "!$test"]
          list-mode: lax
          allow: [
            berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state, berth/internal/api,
            berth/internal/metadata, berth/internal/resource, berth/internal/intent, berth/internal/supervisor, berth/internal/compat,
            berth/internal/reconciler, berth/internal/cfg, berth/internal/fleet, berth/packaging
            ]
          deny: [{ pkg: berth/, desc: "fleet is on layer 7 and imports only lower layers" }]
        layer-8-agent:
          files: ["**/internal/agent/**", "!$test"]
          list-mode: lax
          allow: [
            berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state, berth/internal/api,
            berth/internal/metadata, berth/internal/resource, berth/internal/intent, berth/internal/supervisor, berth/internal/compat,
            berth/internal/reconciler, berth/internal/cfg, berth/internal/modules, berth/internal/fleet, berth/internal/agent
            ]
          deny: [{ pkg: berth/, desc: "agent is on layer 8 and imports only lower layers" }]
        layer-8-cli:
          files: ["**/internal/cli/**", "!$test"]
          list-mode: lax
          allow: [
            berth/internal/platform, berth/internal/pod, berth/internal/manager, berth/internal/state, berth/internal/api,
            berth/internal/metadata, berth/internal/resource, berth/internal/intent, berth/internal/supervisor, berth/internal/compat,
            berth/internal/reconciler, berth/internal/cfg, berth/internal/modules, berth/internal/fleet, berth/internal/cli, berth/packaging
            ]
          deny: [{ pkg: berth/, desc: "cli is on layer 8 and imports only lower layers" }]
        commands:
          files: ["**/cmd/**", "!$test"]
          deny: [{ pkg: berth/test, desc: test code does not ship }]
        pure-decisions:
          files: ["**/internal/pod/**", "!$test"]
          deny: [{ pkg: os, desc: the pod model and its state machine perform no I/O }]
        one-backoff:
          files: ["**/internal/**", "!**/internal/platform/retry/**"]
          deny: [{ pkg: github.com/cenkalti/backoff, desc: use platform/retry }]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
