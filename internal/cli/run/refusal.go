package run

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"berth/internal/intent/manifest/yamlnode"
)

const (
	loggingRemedy       = "output goes to `berth logs`, and to Cloud Logging if the metadata key google-logging-enabled is true"
	sharedNetworkRemedy = "containers that share a network belong in one manifest, where they reach each other on localhost"
)

// refusedFlags lists the flags of docker run that Berth cannot honor. A name of one letter is a shorthand.
var refusedFlags = []struct{ names, remedy string }{
	{"attach a detach-keys sig-proxy cidfile quiet q", "the container runs on a VM; use `berth logs` or `berth exec` there"},
	{"publish-all P", "publish each port with -p HOST_PORT:PORT"},
	{"link network-alias net-alias", sharedNetworkRemedy},
	{"ip ip6 link-local-ip mac-address", "Berth assigns a pod's addresses; publish a port with -p"},
	{"domainname", "give the full name with --hostname"},
	{"uts", "set the name with --hostname; with --network host, the container has the VM's"},
	{"cpu-period cpu-quota cpu-count cpu-percent cpuset-mems cpu-rt-period cpu-rt-runtime", "limit the CPU with --cpus"},
	{"memory-swappiness kernel-memory", "limit the memory with --memory and --memory-swap"},
	{"oom-kill-disable", "lower the container's OOM score with --oom-score-adj"},
	{
		"blkio-weight blkio-weight-device device-read-bps device-read-iops device-write-bps device-write-iops io-maxbandwidth io-maxiops",
		"Berth limits no disk I/O; give the container its own disk with --container-mount-disk",
	},
	{"storage-opt", "Berth does not limit the writable layer; use --read-only with --tmpfs or --container-mount-disk"},
	{"device-cgroup-rule", "add each device with --device"},
	{"volumes-from volume-driver", "mount a named volume with -v NAME:PATH, which several pods can share"},
	{"cgroup-parent cgroupns userns isolation", "Berth chooses the cgroup and creates no user namespace; remove the flag"},
	{"runtime", "the VM's config chooses the runtime; for NVIDIA GPUs, use --gpus"},
	{"health-start-interval", "Berth checks more often until the container is ready; remove the flag"},
	{"disable-content-trust", "Berth uses no content trust, and pins the image to its digest; remove the flag"},
	{"use-api-socket", "Berth has no Docker API; if the VM runs Docker, mount its socket with -v"},
}

// explainUnknownFlag adds a remedy to the error for a flag that the command does not have.
func explainUnknownFlag(cmd *cobra.Command, err error) error {
	unknown, isUnknown := errors.AsType[*pflag.NotExistError](err)
	if !isUnknown {
		return err
	}
	name := unknown.GetSpecifiedName()
	spelling := "--" + name
	if unknown.GetSpecifiedShortnames() != "" {
		spelling = "-" + name
	}
	for _, group := range refusedFlags {
		if slices.Contains(strings.Fields(group.names), name) {
			return fmt.Errorf("%s is not supported: %s", spelling, group.remedy)
		}
	}
	var knownNames []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { knownNames = append(knownNames, flag.Name) })
	if closest := yamlnode.FindClosest(name, knownNames); closest != "" && len(name) > 1 {
		return fmt.Errorf("unknown flag %s; did you mean --%s?", spelling, closest)
	}
	return fmt.Errorf("unknown flag %s; for a setting that has no flag, edit the output of --dry-run and use `berth apply`", spelling)
}
