package compose

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/test/testutil"
)

// listRejectedFields maps the fields of a service to the start of its only error.
func listRejectedFields() map[string]string {
	return map[string]string{
		"imgae: a":                           "imgae: unknown field; did you mean image?",
		"restart: alwys":                     `restart: must be no, always, on-failure or unless-stopped, not "alwys"; did you mean always?`,
		"restart: always:3":                  "restart: only on-failure takes a number",
		"env_file: .env":                     "env_file: not supported: a VM does not have the Compose file's neighbors; use berth apply",
		"label_file: labels":                 "label_file: not supported",
		"extends: {file: a.yml, service: a}": "extends.file: not supported",
		"extends: wbe":                       `extends: no service is named "wbe"`,
		"extends: web":                       "extends: forms a cycle",
		"command: a 'b":                      "command: has an unbalanced quote",
		"command: [a, null]":                 "command[1]: must be a string",
		"command: ['berth-secret://a b#1']":  "command[0]: secret",
		"environment: [{A: b}]":              "environment[0]: must be KEY=VALUE, not a map",
		"environment: ['=a']":                `environment[0]: the variable's name is not valid`,
		"environment: {A: [b]}":              "environment.A: must be a scalar",
		"environment: {A: '${'}":             "environment.A: has an invalid variable reference",
		"user: a b":                          `user: "a b" is not a numeric ID or the name`,
		"platform: windows/amd64":            `platform: "windows/amd64" is not a Linux platform`,
		"pull_policy: build":                 "pull_policy: build is not supported",
		"stop_signal: NOPE":                  `stop_signal: "SIGNOPE" is not a signal`,
		"stop_grace_period: 10":              "stop_grace_period: must be a duration with a unit",
		"scale: 2":                           "scale: 2 is not supported",
		"healthcheck: {test: [curl, a]}":     "healthcheck.test: must be a string, [CMD",
		"pre_stop: [{command: a, user: b}]":  "pre_stop[0].user: not supported",
		"depends_on: [wb]":                   `depends_on[0]: no service is named "wb"; did you mean web?`,
		"depends_on: [web]":                  "depends_on[0]: the dependencies form a cycle: app-web -> app-web",
		"ports: ['80:80/sctp']":              `ports[0]: "80:80/sctp" is not supported`,
		"ports: ['80-82:80-81']":             `ports[0]: "80-82:80-81" is not [[HOST_IP:]HOST_PORT:]PORT`,
		"ports: ['80:80', '10.0.0.1:80:81']": "ports[1]: tcp port 80 is already published on line 4",
		"ports: ['1-65535:1-65535']":         "ports[0]: exceeds the limit of 4096 ports",
		"expose: ['80:80']":                  "expose[0]: must be PORT",
		"networks: [back]":                   `networks[0]: the top-level networks key declares no network "back"`,
		"network_mode: service:vpn":          "network_mode: not supported",
		"pid: container:a":                   "pid: not supported",
		"extra_hosts: [\"a\\nb=1.1.1.1\"]":   `extra_hosts[0]: "a\nb" is not a host name`,
		"sysctls: {vm.max_map_count: 1}":     `sysctls.vm.max_map_count: "vm.max_map_count" would change the whole VM`,
		"cap_add: [NET_ADMN]":                `cap_add[0]: unknown capability "NET_ADMN"; did you mean NET_ADMIN?`,
		"security_opt: [seccomp=a.json]":     "security_opt[0]: not supported: put the profile",
		"mem_limit: 512":                     "mem_limit: is under 6m",
		"mem_limit: NaN":                     "mem_limit: must be a size",
		"memswap_limit: 1g":                  "memswap_limit: is the sum of memory and swap",
		"ulimits: {files: 1}":                "ulimits.files: unknown ulimit",
		"devices: [sda]":                     "devices[0]: must be HOST_PATH",
		"runtime: runsc":                     `runtime: "runsc" is not supported`,
		"volumes: ['data:/a']":               `volumes[0]: the top-level volumes key declares no volume "data"`,
		"volumes: ['/a:/a:readonly']":        `volumes[0]: unknown mount option "readonly"`,
		"volumes: ['/a:/a:rshared']":         "volumes[0]: rshared is not supported",
		"volumes: ['/a:ro']":                 `volumes[0]: the path in the container, "ro", must be absolute`,
		"volumes: ['/a:/']":                  "volumes[0]: cannot be the container's root",
		"volumes: ['~/a:/a']":                "volumes[0]: not supported: ~",
		"volumes: ['./a.conf:/a:ro']":        `volumes[0]: "a.conf" is not embedded in the value; use berth apply`,
		"tmpfs: '/a:bind'":                   `tmpfs: "bind" is not a tmpfs option`,
		"secrets: [a]":                       `secrets[0]: the top-level secrets key declares no secret "a"`,
		"x-berth: {min_ready: soon}":         "x-berth.min_ready: must be a duration",
		"x-berth: {time_zone: UTC}":          "x-berth.time_zone: needs x-berth.schedule",
		"x-berth: {schedule: nightly}":       `x-berth.schedule: "nightly" is not a schedule`,

		"networks: {default: {ipv4_address: 10.0.0.2}}":     "networks.default.ipv4_address: not supported",
		"network_mode: host\nnetworks: [default]":           "network_mode: cannot be set together with networks",
		"cpus: 1\ndeploy: {resources: {limits: {cpus: 2}}}": "cpus: differs from the value in deploy.resources on line 5",
		"tmpfs: /a\nvolumes: [/a]":                          `tmpfs: "/a" is already a mount point in volumes`,
	}
}

func TestParse_RejectsFieldsWithTheirLineAndPath(t *testing.T) {
	for fields, expected := range listRejectedFields() {
		message := requireRejected(t, formatService(fields))
		if !strings.HasPrefix(message, "line 4: services.web."+expected) || strings.Contains(message, "\n") {
			t.Errorf("%s: got %q, expected one error that starts with %q", fields, message, expected)
		}
	}
}

func TestParse_ReportsAllErrorsTogether(t *testing.T) {
	message := requireRejected(t, `services:
  web:
    build: .
    depends_on: [debug, backup]
    networks: [lan]
    secrets: [key, token]
    volumes: [nfs:/nfs]
  base:
    profiles: [template]
    restart: sometimes
  worker:
    extends: base
    profiles: !reset []
  debug: {image: a, profiles: [debug]}
  backup: {image: a, x-berth: {schedule: "@daily"}}
networks:
  lan: {driver: macvlan}
volumes:
  nfs: {driver_opts: {type: nfs, o: addr=10.0.0.1, device: ":/a"}}
secrets:
  key: {file: key.txt}
  token: {environment: TOKEN}
---
services: {}
`)
	var positions []string
	for line := range strings.Lines(message) {
		positions = append(positions, strings.Join(strings.SplitN(line, ": ", 3)[:2], " "))
	}
	testutil.AssertDeepEqual(t, positions, []string{
		"line 3 services.web.build", "line 4 services.web.depends_on[1]", "line 4 services.web.depends_on[0]",
		"line 10 services.worker.restart", "line 11 services.worker.image", "line 17 networks.lan.driver", "line 19 volumes.nfs.driver_opts",
		"line 21 secrets.key.file", "line 22 secrets.token.environment",
		"line 24 a second YAML document; merge it into the first, or save it as compose.override.yaml and use berth apply",
	})
	testutil.AssertContains(t, message, "push it to a registry, and add its name as image", "berth apply --profile")
}

func TestParse_WarnsOfFieldsThatHaveNoEffect(t *testing.T) {
	for fields, expected := range map[string]string{
		"build: .":                               "build: ignored",
		"command: migrate && serve":              "command: as in Docker Compose, it ends at the first",
		"logging: {driver: syslog}":              "logging.driver: ignored",
		"pull_policy: daily":                     "pull_policy: is treated as always",
		"mem_swappiness: 0":                      "mem_swappiness: ignored",
		"deploy: {update_config: {delay: 1s}}":   "deploy.update_config: ignored",
		"ports: ['[::]:80:80']":                  "ports[0]: the port is also published on IPv4",
		"ports: ['80:80']\nnetwork_mode: host":   "ports: ignored, as in Docker",
		"security_opt: ['label:type:container']": "security_opt[0]: ignored",
	} {
		assertWarnings(t, requireAccepted(t, formatService(fields)), "line 4: services.web."+expected)
	}
}

// Every file is valid for its key, so a parser that read it would accept the value.
func TestParse_ReadsNoFile(t *testing.T) {
	directory := t.TempDir()
	t.Chdir(directory)
	for name, content := range map[string]string{".env": "A=1\n", "other.yaml": "services: {other: {image: a}}\n"} {
		testutil.RequireNoError(t, os.WriteFile(name, []byte(content), 0o600))
	}
	for _, prefix := range []string{"./", filepath.ToSlash(directory) + "/"} {
		for _, fields := range []string{
			"env_file: %s.env", "label_file: %s.env", "extends: {file: '%sother.yaml', service: other}", "\n===\ninclude: ['%sother.yaml']",
			"command: ['%s${A}']",
		} {
			testutil.AssertContains(t, requireRejected(t, formatService(fmt.Sprintf(fields, prefix))), "berth apply")
		}
	}
}

func repeatFormat(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i, i+1)
	}
	return text.String()
}

func TestParse_Limits(t *testing.T) {
	largeText := strings.Repeat("a", 200<<10)
	for expected, text := range map[string]string{
		"more than the limit of 512": "services:\n" + repeatFormat(MaxDefinitions+1, "  s%[1]d: {image: a}\n"),
		"limit of 16 levels of extends": "services:\n" + repeatFormat(MaxExtendsDepth+1, "  s%d: {extends: s%d}\n") +
			"  s17: {image: a}\n",
		"with extends applied, the file exceeds": formatService("command: ["+largeText+"]") + repeatFormat(30, "  s%[1]d: {extends: web}\n"),
		"limit of 4 MiB of interpolated text":    formatService("command: ['" + strings.Repeat("${A-}", 50_000) + "']"),
		"limit of 2048 mounts":                   formatService("tmpfs: [" + repeatFormat(MaxMounts+1, "/%[1]d,") + "]"),
		"limit of 32 networks":                   formatService("networks: [" + repeatFormat(MaxServiceNetworks+1, "n%[1]d,") + "]"),
		"limit of 8 hooks":                       formatService("pre_start: [" + strings.Repeat("{command: a},", MaxHooks+1) + "]"),
		"limit of 16 MiB of mounted files": formatService("configs: [" + repeatFormat(100, "{source: a, target: /%[1]d},") + "]" +
			"\n===\nconfigs: {a: {content: " + largeText + "}}"),
	} {
		testutil.AssertContains(t, requireRejected(t, text), expected)
	}
}
