//go:build linux

package networks

import (
	"fmt"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
	"berth/test/testutil/load"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// namedComposeFile has nginx in front of web, which resolves db with Go's resolver at its start. nginx resolves web once with glibc,
// before web exists, and the names in /resolve/NAME at each request with its own resolver. web and db check their health by name.
const namedComposeFile = `
x-service: &service {image: %[1]q, restart: always, x-berth: {min_ready: 0s, deletion_grace: 0s}}
services:
  proxy:
    <<: *service
    image: %[2]q
    restart: "no"
    networks: [front]
    ports: ["80:80"]
    environment:
      CONFIG: |
        daemon off; events {} http { access_log off; resolver 127.0.0.11 valid=1s; server {
          location / { proxy_pass http://web:8080; }
          location ~ ^/resolve/(.*) { proxy_pass http://$$1/; }
        } }
    command: [sh, -c, 'echo "$$CONFIG" >/tmp/conf; exec nginx -c /tmp/conf']
  web:
    <<: *service
    container_name: shop_web
    networks: {front: {aliases: [www.example.test]}, back: {}}
    depends_on: {proxy: {condition: service_started}, db: {condition: service_healthy}}
    command: [/app, -body=%[3]s, "-dependency=http://db:8080/"]
    healthcheck: {test: [CMD, wget, -qO-, "http://web:8080/healthz"], start_period: 10m, start_interval: 100ms, timeout: 1m}
  db:
    <<: *service
    networks: [back]
    command: [/app, -body=db]
    healthcheck: {test: [CMD, wget, -qO-, "http://db:8080/healthz"], start_period: 10m, start_interval: 100ms, timeout: 1m}
networks: {front: {}, back: {internal: true}}
`

const serviceManifest = `
apiVersion: v1
kind: Pod
metadata: {name: api, labels: {app: api}, annotations: {berth/deletion-grace: 0s}}
spec: {containers: [{name: app, image: %q, command: [/app, -body=api]}]}
---
apiVersion: v1
kind: Service
metadata: {name: backend}
spec: {selector: {app: api}, ports: [{port: %d, targetPort: 8080}]}
`

// waitForOutput waits until script, in the pod's first container, prints expected.
func (f fixture) waitForOutput(name pod.Name, script, expected string) {
	f.T.Helper()
	f.WaitUntil(func() error {
		if output, _ := f.TryBerth("exec", string(name), "--", "sh", "-c", script); !strings.Contains(output, expected) {
			return fmt.Errorf("%s in %s: got %q, expected %q", script, name, output, expected)
		}
		return nil
	})
}

func TestNames_ConnectAnApplication(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		const applicationKey = pod.KeyApplicationPrefix + "shop"
		lan.InstallDefaultDropFirewall(t, "nft")
		// Nothing listens at this server, so the lookup of another name fails at once.
		f.runOnHost("cd " + f.Dir + "; echo nameserver 127.0.0.2 >resolv.conf; mount --bind resolv.conf /etc/resolv.conf")
		image, err := registry.LoadFixture("debian")
		f.RequireNoError(err)
		_, err = f.Registry().Push("nginx:1", image)
		f.RequireNoError(err)
		deployApplication := func(body string) pod.Hash {
			value := fmt.Sprintf(namedComposeFile, f.DefaultImage(), f.Registry().Ref("nginx:1"), body)
			f.RequireNoError(f.Metadata.SetInstanceAttribute(applicationKey, value))
			return pod.ComputeHash(value)
		}
		f.SetManifest("client", f.ScriptManifest(vm.ScriptPod{Script: "trap exit TERM; sleep 600 & wait"}))
		f.SetManifest(pod.KonletPodName, fmt.Sprintf("spec: {containers: [{image: %q, command: [/app, '-listen=:8090']}]}", f.DefaultImage()))
		intent := deployApplication("one")
		f.StartAgent()
		f.WaitForUpdate("shop-web", intent, pod.UpdateCurrent)
		f.waitForPeerResponse(lan.HostIP, "one")

		// Pods that are already running resolve a new name, and a change of a Service's port restarts nothing.
		for _, port := range []int{81, 80} {
			f.SetManifest("api", fmt.Sprintf(serviceManifest, f.DefaultImage(), port))
			f.waitForOutput("client", fmt.Sprintf("wget -qO- http://backend:%d", port), "api")
		}
		f.waitForOutput(pod.KonletPodName, "wget -qO- http://api.berth.internal:8080", "api")
		f.waitForOutput("shop-web", "wget -qO- http://container.berth.internal:8090", "hello")
		f.DeleteManifest(pod.KonletPodName)
		f.waitForOutput("api", "wget -qO- http://shop-db.berth.internal:8080", "db")
		f.waitForOutput("shop-db", "wget -qO- http://backend", "Connection refused")
		testutil.AssertEqual(t, "names that the proxy must not resolve",
			f.ExecShell("shop-proxy", "getent hosts db api shop-web || echo none"), "none")
		f.waitForOutput("shop-proxy", "bash -c ': </dev/tcp/shop-db.berth.internal/8080'", "Connection refused")

		traffic := load.Start(
			load.Client{Namespace: f.peer, URL: "http://" + lan.HostIP + "/"},
			load.Client{Namespace: f.peer, URL: "http://" + lan.HostIP + "/resolve/web:8080"})
		defer traffic.Stop()
		f.waitForAllClients(traffic, "one")
		f.WaitForUpdate("shop-web", deployApplication("two"), pod.UpdateCurrent)
		f.waitForAllClients(traffic, "two")

		f.KillAgent()
		for name, expected := range map[string]string{
			"shop_web:8080": "two", "www.example.test:8080": "two", "api.berth.internal:8080": "api", "backend.default.svc.cluster.local": "api",
		} {
			f.waitForPeerResponse(lan.HostIP+"/resolve/"+name, expected)
		}
		f.assertNoFailedRequests(traffic)

		f.KillSupervisor()
		f.WaitForCondition("the supervisor's table to be deleted", func() bool {
			return !strings.Contains(f.runOnHost("nft list tables"), "berthdns")
		})
		nginx := f.WaitForProcesses("nginx: master", 1)[0]
		testutil.AssertContains(t, f.runOnHost(fmt.Sprintf("nsenter --target %d --mount --net getent hosts web", nginx)), "web")

		f.StartAgent()
		f.waitForPeerResponse(lan.HostIP+"/resolve/shop-web.berth.internal:8080", "two")
		f.Metadata.DeleteInstanceAttribute(applicationKey)
		f.DeleteManifest("api")
		f.DeleteManifest("client")
		f.WaitForCleanup()
		testutil.AssertEqual(t, "routes through lo", f.runOnHost("ip route show dev lo"), "")
	})
}
