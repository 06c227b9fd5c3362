package compose

import (
	"strings"
	"testing"
	"time"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestDetect(t *testing.T) {
	for text, expected := range map[string]bool{
		"services: {web: {image: a}}": true, "include: [a.yaml]": true, "jobs: {a: {}}": true,
		"kind: Pod\nservices: {}": false, "id: a\nservices: {}": false, "spec: {}\nservices: {}": false, "[services]": false, "a: b": false,
	} {
		testutil.AssertEqual(t, text, Detect(yamlnode.NewParser(yamlnode.Options{}).Decode(text)[0]), expected)
	}
}

func TestParse_Defaults(t *testing.T) {
	parsed := requireAccepted(t, "version: '3'\nx-note: ${UNSET}\nservices:\n  web: {image: nginx, x-note: '${UNSET}'}")
	assertWarnings(t, parsed)
	testutil.AssertDeepEqual(t, parsed.specs["web"], pod.Spec{
		Containers:      []pod.Container{{Name: "web", Image: "nginx"}},
		RestartPolicy:   pod.RestartNever,
		StopGracePeriod: 10 * time.Second,
		Membership:      pod.Membership{Member: "web", Networks: []pod.NetworkAttachment{{Name: "default", Hostnames: []string{"web"}}}},
		Compat:          pod.CompatOptions{Compose: true, PreserveWritableLayer: true},
		Policy:          pod.Policy{ReadyDeadline: pod.DefaultReadyDeadline, DeletionGracePeriod: pod.DefaultDeletionGracePeriod},
	})
}

// Each case gives the fields of a service, and the change from a service without them.
func TestParse_Fields(t *testing.T) {
	type spec = pod.Spec
	type container = pod.Container
	for fields, applyExpected := range map[string]func(*spec, *container){
		"entrypoint: /bin/run -v\ncommand: a 'b c' $$D": func(_ *spec, c *container) {
			c.Command = []string{"/bin/run", "-v"}
			c.Args = []string{"a", "b c", "$D"}
		},
		"entrypoint: []": func(_ *spec, c *container) { c.Command = []string{""} },
		"environment: {B: 1.10, A: 0027, C: no, D: , E: ''}": func(_ *spec, c *container) {
			c.Env = []pod.EnvVar{{Name: "A", Value: "0027"}, {Name: "B", Value: "1.10"}, {Name: "C", Value: "no"}, {Name: "E"}}
		},
		"environment: [A=1, A=b=c, D, 'S=berth-secret://db#3']": func(_ *spec, c *container) {
			c.Env = []pod.EnvVar{{Name: "A", Value: "b=c"}, {Name: "S", Secret: &pod.SecretRef{Name: "db", Key: "3"}}}
		},
		"user: 1000:staff\ngroup_add: [20, video]": func(_ *spec, c *container) {
			c.Security = pod.Security{UID: new(uint32(1000)), GroupName: "staff", Groups: []uint32{20}, GroupNames: []string{"video"}}
		},
		"working_dir: /srv/\ntty: true\nstdin_open: 'true'": func(_ *spec, c *container) {
			c.WorkingDir = "/srv"
			c.TTY = true
			c.Stdin = true
		},
		"pull_policy: missing\nplatform: linux/arm64/v8": func(_ *spec, c *container) {
			c.PullPolicy = pod.PullIfNotPresent
			c.Platform = "linux/arm64/v8"
		},
		"stop_signal: int\nstop_grace_period: 1m30s": func(s *spec, c *container) {
			c.StopSignal = "SIGINT"
			s.StopGracePeriod = 90 * time.Second
		},
		"stop_signal: 3":          func(_ *spec, c *container) { c.StopSignal = "SIGQUIT" },
		"restart: no":             func(*spec, *container) {},
		"restart: unless-stopped": func(s *spec, _ *container) { s.RestartPolicy = pod.RestartAlways },
		"restart: on-failure:3": func(s *spec, _ *container) {
			s.RestartPolicy = pod.RestartOnFailure
			s.MaxRestarts = new(3)
		},
		"restart: 'no'\ndeploy: {restart_policy: {condition: any}}": func(s *spec, _ *container) { s.RestartPolicy = pod.RestartAlways },
		"healthcheck: {disable: false}":                             func(*spec, *container) {},
		"healthcheck: {test: x, disable: true}": func(_ *spec, c *container) {
			c.HealthCheck = &pod.HealthCheck{Test: []string{"NONE"}}
		},
		"healthcheck: {test: check $$A, interval: 10s, retries: 6, start_period: 10m}": func(s *spec, c *container) {
			c.HealthCheck = &pod.HealthCheck{
				Test: []string{"CMD-SHELL", "check $A"}, Interval: 10 * time.Second, Retries: 6, StartPeriod: 10 * time.Minute,
			}
			s.Policy.ReadyDeadline = 11 * time.Minute
		},
		"post_start: [{command: a b}]\npre_stop: [{command: [c]}]": func(_ *spec, c *container) {
			c.PostStart = &pod.Action{Exec: []string{"a", "b"}}
			c.PreStop = &pod.Action{Exec: []string{"c"}}
		},
		"logging: {driver: json-file, options: {max-size: 10m, max-file: '3'}}": func(_ *spec, c *container) { c.MaxLogBytes = 30 << 20 },
		"init: true\nshm_size: 128mb": func(s *spec, _ *container) {
			s.SharePID = true
			s.ShmSize = 128 << 20
		},
		"init: true\npid: host\nipc: host\nuserns_mode: host": func(s *spec, _ *container) {
			s.HostPID = true
			s.HostIPC = true
		},
		"sysctls: [net.core.somaxconn=1024]": func(s *spec, _ *container) { s.Sysctls = map[string]string{"net.core.somaxconn": "1024"} },
		"cap_add: [net_admin, CAP_NET_ADMIN]\ncap_drop: [ALL]\nread_only: true\nprivileged: true": func(_ *spec, c *container) {
			c.Security = pod.Security{AddCaps: []string{"CAP_NET_ADMIN"}, DropCaps: []string{"ALL"}, ReadOnlyRoot: true, Privileged: true}
		},
		"security_opt: ['no-new-privileges:true', 'seccomp:unconfined', apparmor=strict, label=disable]": func(_ *spec, c *container) {
			c.Security = pod.Security{NoNewPrivileges: true, SeccompUnconfined: true, AppArmorProfile: "strict"}
		},
		"cpus: 1.5\ncpu_shares: 512\nmem_limit: 1g\nmem_reservation: 64M\nmemswap_limit: 2g": func(_ *spec, c *container) {
			c.Resources = pod.Resources{CPULimit: 1500, CPURequest: 500, MemoryLimit: 1 << 30, MemoryRequest: 64 << 20}
			c.Limits = pod.Limits{MemoryAndSwap: 2 << 30}
		},
		"pids_limit: 9\ncpuset: 0-1": func(_ *spec, c *container) { c.Limits = pod.Limits{MaxPIDs: 9, CPUSet: "0-1"} },
		"deploy: {resources: {limits: {cpus: '0.25', memory: 50M, pids: -1}, reservations: {cpus: .1}}}": func(_ *spec, c *container) {
			c.Resources = pod.Resources{CPULimit: 250, CPURequest: 100, MemoryLimit: 50 << 20}
		},
		"cpu_quota: 25000\ncpu_period: 50000": func(_ *spec, c *container) { c.Resources.CPULimit = 500 },
		"ulimits: {nofile: {soft: 1, hard: 2}, memlock: -1}\noom_score_adj: -5": func(_ *spec, c *container) {
			c.Limits.Ulimits = []pod.Ulimit{{Name: "memlock", Soft: -1, Hard: -1}, {Name: "nofile", Soft: 1, Hard: 2}}
			c.Limits.OOMScoreAdjustment = new(-5)
		},
		"devices: [/dev/dri, '/dev/a:r', {source: /dev/b, target: /dev/c}, 'vendor.com/x=0:1']": func(_ *spec, c *container) {
			c.Devices = []string{"vendor.com/x=0:1"}
			c.HostDevices = []pod.HostDevice{
				{HostPath: "/dev/dri", Path: "/dev/dri", Permissions: "rwm"},
				{HostPath: "/dev/a", Path: "/dev/a", Permissions: "r"},
				{HostPath: "/dev/b", Path: "/dev/c", Permissions: "rwm"},
			}
		},
		"gpus: all":       func(_ *spec, c *container) { c.Devices = []string{"nvidia.com/gpu=all"} },
		"runtime: nvidia": func(_ *spec, c *container) { c.Devices = []string{"nvidia.com/gpu=all"} },
		"runtime: nvidia\ndeploy: {resources: {reservations: {devices: [{capabilities: [gpu], count: 2}]}}}": func(_ *spec, c *container) {
			c.Devices = []string{"nvidia.com/gpu=0", "nvidia.com/gpu=1"}
		},
		"gpus: [{device_ids: [3]}, {driver: cdi, device_ids: [amd.com/gpu=0]}]": func(_ *spec, c *container) {
			c.Devices = []string{"nvidia.com/gpu=3", "amd.com/gpu=0"}
		},
		"dns: 8.8.8.8\ndns_search: [b.test, a.test, b.test]\ndns_opt: ['ndots:2']": func(s *spec, _ *container) {
			s.DNS = pod.DNS{Replace: true, Nameservers: []string{"8.8.8.8"}, Searches: []string{"b.test", "a.test"}, Options: []string{"ndots:2"}}
		},
		"extra_hosts: ['vm:host-gateway', 'b=[::1]', 'a:::1']": func(s *spec, _ *container) {
			s.HostAliases = []pod.HostAlias{{IP: "::1", Hostnames: []string{"a", "b"}}, {IP: pod.HostGateway, Hostnames: []string{"vm"}}}
		},
		"labels: [a=b, c]\nannotations: {d: e, berth/depends-on: other}": func(s *spec, _ *container) {
			s.Labels = map[string]string{"a": "b", "c": ""}
			s.Annotations = map[string]string{"d": "e"}
			s.Policy.DependsOn = []pod.Dependency{{Pod: "other"}}
		},
		"x-berth: {min_ready: 1s, rollback: true, pull_secrets: [login], block_metadata: true}": func(s *spec, _ *container) {
			s.Policy.MinReady = new(time.Second)
			s.Policy.Rollback = new(true)
			s.PullSecrets = []pod.SecretRef{{Name: "login"}}
			s.BlockMetadata = true
		},
	} {
		t.Run(strings.Fields(fields)[0], func(t *testing.T) {
			expected := requireAccepted(t, formatService("")).specs["web"]
			applyExpected(&expected, &expected.Containers[0])
			parsed := requireAccepted(t, formatService(fields))
			assertWarnings(t, parsed)
			testutil.AssertDeepEqual(t, parsed.specs["web"], expected)
		})
	}
}

func TestParse_PreStartHooksInheritFromTheService(t *testing.T) {
	parsed := requireAccepted(t, formatService(`user: app
environment: [A=1, B=2]
volumes: [/data]
ports: ["80:80"]
pre_start: [{command: chown app /data, user: "0", environment: {B: 3}}]`))
	testutil.AssertDeepEqual(t, parsed.specs["web"].Containers[0], pod.Container{
		Name: "pre-start-0", Role: pod.RoleInit, Image: "nginx", Args: []string{"chown", "app", "/data"},
		Env:      []pod.EnvVar{{Name: "A", Value: "1"}, {Name: "B", Value: "3"}},
		Security: pod.Security{UID: new(uint32(0))}, Mounts: parsed.getContainer("web").Mounts,
	})
}

func TestParse_Dependencies(t *testing.T) {
	parsed := requireAccepted(t, `
services:
  web:
    image: a
    links: ["cache:store"]
    depends_on:
      db: {condition: service_healthy}
      migrate: {condition: service_completed_successfully, required: false}
      debug: {condition: service_started, required: false}
      idle: {condition: service_started}
  cache: {image: a, depends_on: [db]}
  db: {image: a}
  migrate: {image: a, restart: always}
  debug: {build: ., profiles: [debug], env_file: "${UNSET}"}
  idle: {image: a, scale: 0}
`)
	testutil.AssertEqual(t, "service count", len(parsed.specs), 4)
	testutil.AssertDeepEqual(t, parsed.specs["web"].Policy.DependsOn, []pod.Dependency{
		{Pod: "app-cache", Condition: pod.DependencyStarted},
		{Pod: "app-db", Condition: pod.DependencyReady},
		{Pod: "app-migrate", Condition: pod.DependencySucceeded, Optional: true},
	})
	testutil.AssertDeepEqual(t, parsed.specs["cache"].Membership.Networks[0].Hostnames, []string{"cache", "store"})
	migrate := parsed.specs["migrate"]
	testutil.AssertEqual(t, "migrate is one-shot", migrate.Job && migrate.OneShot, true)
	testutil.AssertEqual(t, "restart policy of migrate", migrate.RestartPolicy, pod.RestartOnFailure)
	testutil.AssertEqual(t, "db is a job", parsed.specs["db"].Job, false)
	assertWarnings(t, parsed, "line 13: services.migrate.restart: is treated as on-failure")
}

func TestParse_Schedules(t *testing.T) {
	parsed := requireAccepted(t, `
services:
  backup: {image: a, x-berth: {schedule: "0 3 * * *", time_zone: Europe/Paris, concurrency: Allow, starting_deadline: 1h}}
jobs:
  report: {image: a, triggers: {schedule: [{cron: "@daily", missed_fires: skip}]}}
  restore: {image: a, triggers: {manual: true}}
`)
	for name, expected := range map[string]pod.Schedule{
		"backup":  {Cron: "0 3 * * *", TimeZone: "Europe/Paris", StartingDeadline: new(time.Hour)},
		"report":  {Cron: "@daily", Concurrency: pod.ConcurrencyForbid, StartingDeadline: new(time.Minute)},
		"restore": {Cron: "@yearly", Concurrency: pod.ConcurrencyForbid, Suspend: true},
	} {
		spec := parsed.specs[name]
		testutil.AssertEqual(t, name+" is scheduled", spec.Job && spec.Scheduled && !spec.OneShot, true)
		expected.SuccessfulHistoryLimit = 3
		expected.FailedHistoryLimit = 1
		testutil.AssertDeepEqual(t, *spec.Policy.Schedule, expected)
	}
}

func TestParse_Networks(t *testing.T) {
	parsed := requireAccepted(t, `
services:
  web: {image: a, container_name: App_Web, hostname: www, networks: {front: , back: {aliases: [api]}}}
  db: {image: a, networks: [same]}
  plain: {image: a}
  host: {image: a, network_mode: host}
  none: {image: a, network_mode: none}
networks:
  front:
  back: {internal: true, name: shared}
  same: {internal: true, name: shared}
  default: {internal: true}
`)
	for name, expected := range map[string][]pod.NetworkAttachment{
		"web": {
			{Name: "same", Hostnames: []string{"api", "app_web", "web", "www"}, Internal: true},
			{Name: "front", Hostnames: []string{"app_web", "web", "www"}},
		},
		"db":    {{Name: "same", Hostnames: []string{"db"}, Internal: true}},
		"plain": {{Name: "default", Hostnames: []string{"plain"}, Internal: true}},
		"host":  nil,
		"none":  {{Name: "mode:none:none", Internal: true}},
	} {
		testutil.AssertDeepEqual(t, parsed.specs[name].Membership.Networks, expected)
		testutil.AssertEqual(t, name+" has the host's network", parsed.specs[name].HostNetwork, name == "host")
	}
}

func TestParse_Ports(t *testing.T) {
	parsed := requireAccepted(t, formatService(`ports:
  - 80:8080
  - "80:8080"
  - "127.0.0.1:53-54:53-54/UDP"
  - "0.0.0.0:81:81"
  - "0.0.0.0:82:82"
  - "[::]:82:82"
  - "9000-9010:90"
  - {target: 443, published: 8443, host_ip: "::1"}
expose: [8080, 7000/udp]`))
	assertWarnings(t, parsed)
	testutil.AssertDeepEqual(t, parsed.getContainer("web").Ports, []pod.Port{
		{Protocol: pod.TCP, ContainerPort: 8080, HostPort: 80, HostIP: "::"},
		{Protocol: pod.UDP, ContainerPort: 53, HostPort: 53, HostIP: "127.0.0.1"},
		{Protocol: pod.UDP, ContainerPort: 54, HostPort: 54, HostIP: "127.0.0.1"},
		{Protocol: pod.TCP, ContainerPort: 81, HostPort: 81},
		{Protocol: pod.TCP, ContainerPort: 82, HostPort: 82, HostIP: "::"},
		{Protocol: pod.TCP, ContainerPort: 90, HostPort: 9000, HostIP: "::"},
		{Protocol: pod.TCP, ContainerPort: 443, HostPort: 8443, HostIP: "::1"},
		{Protocol: pod.UDP, ContainerPort: 7000},
	})
}

// Another choice would change the spec, and so restart the pod at an upgrade of Berth.
func TestParse_SelectsAStableHostPort(t *testing.T) {
	parsed := requireAccepted(t, formatService(`ports: [80, "80", "127.0.0.1::80"]`))
	testutil.AssertDeepEqual(t, parsed.getContainer("web").Ports, []pod.Port{
		{Protocol: pod.TCP, ContainerPort: 80, HostPort: 63511, HostIP: "::"},
		{Protocol: pod.TCP, ContainerPort: 80, HostPort: 63512, HostIP: "127.0.0.1"},
	})
	assertWarnings(t, parsed, "line 4: services.web.ports[0]: has no host port, so it is published on port 63511",
		"line 4: services.web.ports[2]")
}

func TestParse_Interpolation(t *testing.T) {
	t.Setenv("FROM_PROCESS", "leaked")
	for expression, expected := range map[string]string{
		"${FROM_PROCESS:-default}": "default", "${A-${B:-x}}y${C:-z}": "xyz", "${FROM_PROCESS:+set}${A+${B}}": "",
		"$$A $${A} $ $(A)": "$A ${A} $ $(A)",
		"$COMPOSE_PROJECT_NAME ${COMPOSE_PROJECT_NAME:-a} ${COMPOSE_PROJECT_NAME:+b} ${COMPOSE_PROJECT_NAME?}": "app app b app",
	} {
		parsed := requireAccepted(t, formatService("environment: {A: '"+expression+"'}"))
		testutil.AssertEqual(t, expression, parsed.getContainer("web").Env[0].Value, expected)
	}
	for _, expression := range []string{"$FROM_PROCESS", "${FROM_PROCESS}", "${FROM_PROCESS:?hunter2}", "${A:-${FROM_PROCESS}}"} {
		message := requireRejected(t, formatService("environment: {A: 'hunter2 "+expression+"'}"))
		testutil.AssertContains(t, message, `line 4: services.web.environment.A: the variable "FROM_PROCESS" has no value`, "berth apply")
		testutil.AssertEqual(t, "the error quotes the value", strings.Contains(message, "hunter2"), false)
	}
}

func TestParse_ExtendsEqualsTheMergedService(t *testing.T) {
	extended := requireAccepted(t, `
services:
  web:
    extends: {service: middle}
    profiles: !reset []
    command: [c]
    environment: [B=3]
    labels: {removed: !reset null}
    ports: !override ["81:81"]
    volumes: [/new:/data]
    depends_on: [db]
    healthcheck: {test: [CMD, b]}
    user: !reset null
  middle:
    extends: base
    cap_add: [SYS_TIME]
    dns: 1.1.1.1
  base:
    profiles: [template]
    image: a
    user: app
    command: [a, b]
    environment: {A: "${UNSET:-1}", B: 2}
    labels: {kept: a, removed: b}
    ports: ["80:80"]
    volumes: [/old:/data, /logs:/logs]
    cap_add: [NET_ADMIN]
    dns: [8.8.8.8]
    depends_on: {db: {condition: service_healthy}}
    healthcheck: {test: [CMD, a], retries: 2}
  db: {image: a}
`)
	merged := requireAccepted(t, `
services:
  web:
    image: a
    command: c
    environment: {A: 1, B: 3}
    labels: [kept=a]
    ports: ["81:81"]
    volumes: [/logs:/logs, /new:/data]
    cap_add: [NET_ADMIN, SYS_TIME]
    dns: [8.8.8.8, 1.1.1.1]
    depends_on: [db]
    healthcheck: {test: [CMD, b], retries: 2}
  db: {image: a}
`)
	testutil.AssertDeepEqual(t, extended.specs, merged.specs)
}
