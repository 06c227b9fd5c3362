//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
)

// peerEngine controls Docker or Podman through its command line.
type peerEngine struct {
	dir            string
	clientCommand  []string
	env            []string
	removeArgs     []string // arguments that delete running containers without a grace period
	createFlags    []string // flags for every new container
	executables    []string
	daemon         *exec.Cmd
	containerNames []string
	hasApplication bool
}

func startDocker(f *fixture, dir string) (*peerEngine, error) {
	socket := "unix://" + dir + "/docker.sock"
	p := &peerEngine{
		dir:           dir,
		clientCommand: []string{"docker"},
		env:           []string{"DOCKER_CONFIG=" + dir, "DOCKER_HOST=" + socket},
		removeArgs:    []string{"rm", "--force"},
		executables:   []string{"dockerd", "containerd", "containerd-shim-runc-v2", "docker-proxy"},
	}
	if err := os.WriteFile(dir+"/daemon.json", []byte("{}"), 0o600); err != nil {
		return nil, err
	}
	var err error
	p.daemon, err = startDaemon(dir, dir+"/docker.sock", func() error { return p.runClient("version") },
		"dockerd", "--host", socket, "--config-file", dir+"/daemon.json", "--pidfile", dir+"/pid",
		"--data-root", dir+"/data", "--exec-root", "/run/docker-"+filepath.Base(dir), "--storage-driver", "overlay2",
		"--add-runtime", "crun="+f.runtime, "--default-runtime", "crun", "--exec-opt", "native.cgroupdriver=cgroupfs", "--log-level", "error")
	return p, err
}

func startPodman(f *fixture, dir string) (*peerEngine, error) {
	program, err := exec.LookPath("podman")
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	if err != nil {
		return nil, err
	}
	prefix := filepath.Dir(filepath.Dir(program))
	runDir := "/run/podman-" + filepath.Base(dir)
	p := &peerEngine{
		dir:           dir,
		clientCommand: []string{program},
		env: []string{
			"CONTAINERS_CONF=" + dir + "/containers.conf", "CONTAINERS_STORAGE_CONF=" + dir + "/storage.conf",
			"PODMAN_IGNORE_CGROUPSV1_WARNING=1", "HOME=" + dir,
		},
		removeArgs:  []string{"rm", "--force", "--time=0"},
		createFlags: []string{"--tls-verify=false"},
		executables: []string{"podman", "conmon"},
	}
	for name, text := range map[string]string{
		"containers.conf": fmt.Sprintf(`[containers]
log_driver = "k8s-file"
default_ulimits = []
[network]
network_backend = "netavark"
firewall_driver = "nftables"
network_config_dir = "%[1]s/networks"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "%[2]s/tmp"
conmon_path = ["%[3]s/bin/conmon"]
helper_binaries_dir = ["%[3]s/lib/podman", "%[3]s/libexec/podman"]
runtime = "crun"
[engine.runtimes]
crun = [%[4]q]
`, dir, runDir, prefix, f.runtime),
		"storage.conf":                   fmt.Sprintf("[storage]\ndriver = \"overlay\"\ngraphroot = %q\nrunroot = %q\n", dir+"/data", runDir),
		".config/containers/policy.json": `{"default": [{"type": "insecureAcceptAnything"}]}`,
	} {
		file := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(text), 0o600)); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *peerEngine) dataDir() string           { return p.dir }
func (p *peerEngine) executableNames() []string { return p.executables }

func (p *peerEngine) runClient(args ...string) error {
	cmd := exec.Command(p.clientCommand[0], slices.Concat(p.clientCommand[1:], args)...)
	cmd.Env = append(os.Environ(), p.env...)
	_, err := runCommand(cmd)
	return err
}

// buildContainerArgs returns the arguments of the `run` and `create` subcommands for w.
func (p *peerEngine) buildContainerArgs(w workload) []string {
	network := "--network=host"
	if w.ownNetwork {
		network = fmt.Sprintf("--publish=%d:%[1]d", w.port)
	}
	return slices.Concat(p.createFlags, []string{"--name", w.containerName(), "--restart=always", network, w.image}, w.command)
}

func (w workload) containerName() string { return w.name + w.body }

func (p *peerEngine) startWorkloads(workloads ...workload) error {
	var group errgroup.Group
	for _, w := range workloads {
		p.containerNames = append(p.containerNames, w.containerName())
		group.Go(func() error { return p.runClient(append([]string{"run", "--detach"}, p.buildContainerArgs(w)...)...) })
	}
	return group.Wait()
}

// replaceWorkload replaces the newest container. It creates the new container before it stops the old one, to minimize downtime.
func (p *peerEngine) replaceWorkload(next workload) error {
	old := p.containerNames[len(p.containerNames)-1]
	p.containerNames = append(p.containerNames, next.containerName())
	createArgs := append([]string{"create"}, p.buildContainerArgs(next)...)
	for _, args := range [][]string{createArgs, {"stop", old}, {"start", next.containerName()}} {
		if err := p.runClient(args...); err != nil {
			return err
		}
	}
	return nil
}

func (p *peerEngine) removeWorkloads() error {
	if p.hasApplication {
		p.hasApplication = false
		return p.runCompose("down", "--timeout=0")
	}
	if len(p.containerNames) == 0 {
		return nil
	}
	defer func() { p.containerNames = nil }()
	return p.runClient(slices.Concat(p.removeArgs, p.containerNames)...)
}

func (p *peerEngine) Close() error {
	err := p.removeWorkloads()
	if p.daemon != nil {
		err = errors.Join(err, stopDaemon(p.daemon))
	}
	return err
}
