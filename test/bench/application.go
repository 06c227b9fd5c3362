//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"berth/internal/pod"
	"berth/test/testutil/vm"
)

const (
	applicationName = "shop"
	// requestsPerSample is the number of requests by name whose mean is one sample.
	requestsPerSample = 500
)

// composeEngine is an engine that runs Compose files. Its removeWorkloads also removes the application.
type composeEngine interface {
	engine
	applyCompose(file string) error
}

func (a *berthEngine) applyCompose(file string) error {
	a.attributes[pod.KeyApplicationPrefix+applicationName] = file
	return a.startWorkloads()
}

func (p *peerEngine) applyCompose(file string) error {
	p.hasApplication = true
	return errors.Join(os.WriteFile(p.dir+"/compose.yaml", []byte(file), 0o600), p.runCompose("up", "--detach"))
}

func (p *peerEngine) runCompose(args ...string) error {
	cmd := exec.Command("docker-compose", append([]string{"--file", p.dir + "/compose.yaml", "--project-name", applicationName}, args...)...)
	cmd.Env = append(os.Environ(), p.env...)
	_, err := runCommand(cmd)
	return err
}

// newServices returns six services, in the order of formatComposeFile's dependencies.
func (f *fixture) newServices() []workload {
	services := f.newWorkloads(f.helper, 6)
	for i, name := range []string{"database", "cache", "api", "worker", "admin", "proxy"} {
		services[i].name = name
		services[i].ownNetwork = true
	}
	return services
}

func formatComposeFile(services []workload) string {
	dependencies := map[string]string{"api": "database, cache", "worker": "database, cache", "admin": "database", "proxy": "api, admin"}
	var file strings.Builder
	file.WriteString("services:\n")
	for _, s := range services {
		fmt.Fprintf(&file, "  %s:\n    image: %s\n    command: %s\n    restart: always\n    ports: ['%d:%[4]d']\n    depends_on: [%s]\n"+
			"    labels: {berth/deletion-grace: 0s}\n", s.name, s.image, vm.ToJSON(s.command), s.port, dependencies[s.name])
	}
	return file.String()
}

// measureApplication takes one sample of each of its rows from each start of the application.
func measureApplication(run *scenarioRun) error {
	start := run.addRow("Compose, first start of six services", millis, newSpeedupTarget(3, dockerColumn))
	change := run.addRow("Compose, a change to one service", millis, newSpeedupTarget(3, dockerColumn))
	request := run.addRow("A request between two pods by name", millis, newSpeedupTarget(1, dockerColumn))
	return run.sampleColumns(start, run.omitColumns(podmanColumn, containerdColumn), func(col column) (startMillis float64, err error) {
		e, err := run.getEngine(col)
		if err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, e.removeWorkloads()) }()
		services := run.newServices()
		timeApply := func(changed ...workload) (float64, error) {
			if err := run.flushWrites(); err != nil {
				return 0, err
			}
			return timeUntilServing(func() error { return e.(composeEngine).applyCompose(formatComposeFile(services)) }, changed...)
		}
		if startMillis, err = timeApply(services...); err != nil {
			return 0, err
		}
		database, api := services[0], &services[2]
		reply, err := httpGet(api.port, fmt.Sprintf("/fetch/%d?url=http://%s:%d/", requestsPerSample, database.name, database.port))
		requestMillis, parseErr := strconv.ParseFloat(reply, 64)
		if err := errors.Join(err, parseErr); err != nil {
			return 0, err
		}
		request.samples[col] = append(request.samples[col], requestMillis)
		*api = api.withBody("second")
		changeMillis, err := timeApply(*api)
		change.samples[col] = append(change.samples[col], changeMillis)
		return startMillis, err
	})
}
