package network

import (
	"slices"
	"strings"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

// BenchmarkRequestByName compares a request between two pods, through a virtual address, with one between two containers on a
// Docker bridge network. The two alternate, so a busy machine affects both alike. Docker's rules remain afterwards.
func BenchmarkRequestByName(b *testing.B) {
	lan.New(b)
	lan.StartDockerContainer(b)
	containers := strings.Fields(host.RunShell(b, `docker network create shop >&2
		for name in client server; do docker run --detach --name $name --network shop --stop-signal KILL box /busybox sleep 600 >&2; done
		docker inspect --format '{{.NetworkSettings.SandboxKey}} {{.NetworkSettings.Networks.shop.IPAddress}}' client server`))
	dockerClient, dockerServer, dockerAddress := lan.Namespace(containers[0]), lan.Namespace(containers[2]), containers[3]+":80"
	startServer(b, dockerServer, "tcp", ":80", "server")

	f := newFixture(b, "0000000a")
	specs := map[pod.Name]*pod.Spec{"client": newComposeSpec(0, "default"), "server": newComposeSpec(0, "default")}
	f.declarePods(specs)
	client := f.startPod("client", specs["client"])
	f.startPod("server", specs["server"])
	address := f.resolveName("server.berth.internal") + ":80"

	dockerConn, dockerErr := dockerClient.DialContext(b.Context(), "tcp", dockerAddress)
	conn, err := client.DialContext(b.Context(), "tcp", address)
	testutil.RequireNoError(b, dockerErr, err)
	requests := map[string]func() (string, error){
		"docker-new":    func() (string, error) { return sendRequest(dockerClient, "tcp", dockerAddress, responseTimeout) },
		"berth-new":     func() (string, error) { return sendRequest(client, "tcp", address, responseTimeout) },
		"docker-reused": func() (string, error) { return roundTrip(dockerConn, responseTimeout) },
		"berth-reused":  func() (string, error) { return roundTrip(conn, responseTimeout) },
	}
	durations := map[string][]time.Duration{}
	for b.Loop() {
		for name, request := range requests {
			start := time.Now()
			_, err := request()
			durations[name] = append(durations[name], time.Since(start))
			testutil.RequireNoError(b, err)
		}
	}
	for name, samples := range durations {
		slices.Sort(samples)
		b.ReportMetric(float64(samples[len(samples)/2]), name+"-median-ns")
	}
}
