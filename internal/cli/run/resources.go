package run

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"berth/internal/pod"
)

const (
	// sharesPerCore is the --cpu-shares that corresponds to a request of one core.
	sharesPerCore = 1024
	maxCores      = 1 << 20
	gpuResource   = "nvidia.com/gpu"
)

type resourceFlags struct {
	memory, memoryReservation, cpus, gpus string
	cpuShares                             uint32
	devices                               []string
}

func (f *resourceFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&f.memory, "memory", "m", "", "the memory limit, as a `SIZE` such as 512m")
	flags.StringVar(&f.memoryReservation, "memory-reservation", "", "the memory request, as a `SIZE`")
	flags.StringVar(&f.cpus, "cpus", "", "the CPU limit, as a number of `CORES`")
	flags.Uint32VarP(&f.cpuShares, "cpu-shares", "c", 0, "the CPU request, in `SHARES` of 1024 per core")
	flags.StringVar(&f.gpus, "gpus", "", "add NVIDIA `GPUS`: all, a count, or device=ID,ID")
	flags.StringArrayVar(&f.devices, "device", nil, "add a device, as `HOST_PATH[:PATH][:rw]` or a CDI name")
}

func (f *resourceFlags) applyTo(b *podBuilder) error {
	setMemoryIn := func(amounts map[text]text) func(string) error {
		return func(size string) error {
			quantity, err := convertSize(size)
			if quantity != "" {
				amounts["memory"] = quantity
			}
			return err
		}
	}
	return errors.Join(
		f.applyCPU(b),
		applyIfSet("memory", f.memory, setMemoryIn(b.container.Resources.Limits)),
		applyIfSet("memory-reservation", f.memoryReservation, setMemoryIn(b.container.Resources.Requests)),
		applyIfSet("gpus", f.gpus, b.addGPUs),
		applyEach("device", f.devices, b.addDevice),
	)
}

func (f *resourceFlags) applyCPU(b *podBuilder) error {
	var limit int64
	err := applyIfSet("cpus", f.cpus, func(value string) error {
		cores, err := strconv.ParseFloat(value, 64)
		if isInRange := cores == 0 || cores >= 0.01 && cores <= maxCores; err != nil || !isInRange {
			return errors.New("expected a number of cores of at least 0.01, such as 1.5")
		}
		limit = int64(math.Round(cores * pod.MillicoresPerCore))
		return nil
	})
	request := (int64(f.cpuShares)*pod.MillicoresPerCore + sharesPerCore - 1) / sharesPerCore
	if limit > 0 {
		b.container.Resources.Limits["cpu"] = formatMillicores(limit)
		request = min(request, limit) // Docker allows a weight above the limit, and a manifest does not.
	}
	if request > 0 {
		b.container.Resources.Requests["cpu"] = formatMillicores(request)
	}
	return err
}

func formatMillicores(millicores int64) text {
	if millicores%pod.MillicoresPerCore == 0 {
		return text(strconv.FormatInt(millicores/pod.MillicoresPerCore, 10))
	}
	return text(strconv.FormatInt(millicores, 10) + "m")
}

// convertSize converts a Docker size, in which m means mebibytes, to a Kubernetes quantity. It returns "" for an empty
// size and for zero, which mean no limit.
func convertSize(size string) (text, error) {
	if size == "" {
		return "", nil
	}
	amount, err := units.RAMInBytes(size)
	if err != nil || amount < 0 {
		return "", errors.New("expected a size, such as 512m or 2g")
	}
	if amount == 0 {
		return "", nil
	}
	suffix := ""
	for _, larger := range []string{"Ki", "Mi", "Gi"} {
		if amount%units.KiB != 0 {
			break
		}
		amount /= units.KiB
		suffix = larger
	}
	return text(strconv.FormatInt(amount, 10) + suffix), nil
}

func (b *podBuilder) addGPUs(request string) error {
	limits := b.container.Resources.Limits
	request = strings.Trim(request, `"`)
	count := strings.TrimPrefix(request, "count=")
	_, countErr := strconv.ParseUint(count, 10, 8)
	switch deviceList, hasDevices := strings.CutPrefix(request, "device="); {
	case count == "all" || count == "-1":
		limits[gpuResource+"=all"] = "1"
	case countErr == nil:
		limits[gpuResource] = text(count)
	case hasDevices && !strings.Contains(deviceList, "="):
		for id := range strings.SplitSeq(deviceList, ",") {
			limits[text(gpuResource+"="+id)] = "1"
		}
	default:
		return errors.New("expected all, a count, or device=ID,ID")
	}
	return nil
}
