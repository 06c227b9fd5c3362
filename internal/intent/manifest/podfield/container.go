package podfield

import (
	"slices"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// MaxDevices is the maximum number of devices of one container.
const MaxDevices = 64

const (
	// MinMemoryLimit is Docker's minimum. A lower limit indicates a wrong unit, such as 512m for 512Mi.
	MinMemoryLimit   = 6 << 20
	maxCDINameLength = 256
)

var (
	cdiNamePattern = yamlnode.NewPattern(`^[A-Za-z][A-Za-z0-9_.-]*/[A-Za-z][A-Za-z0-9_.-]*=[A-Za-z0-9][A-Za-z0-9_.:-]*$`)
	signalNames    = []string{
		"SIGABRT", "SIGALRM", "SIGBUS", "SIGCHLD", "SIGCONT", "SIGFPE", "SIGHUP", "SIGILL", "SIGINT", "SIGIO", "SIGKILL", "SIGPIPE",
		"SIGPROF", "SIGPWR", "SIGQUIT", "SIGSEGV", "SIGSTOP", "SIGSYS", "SIGTERM", "SIGTRAP", "SIGTSTP", "SIGTTIN", "SIGTTOU",
		"SIGURG", "SIGUSR1", "SIGUSR2", "SIGVTALRM", "SIGWINCH", "SIGXCPU", "SIGXFSZ",
	}
	realTimeSignalPattern = yamlnode.NewPattern(`^SIG(RTMIN(\+([1-9]|1[0-5]))?|RTMAX(-([1-9]|1[0-4]))?)$`)
)

// AddDevice adds cdiName to the devices of container, or records an error at field.
func AddDevice(field yamlnode.Value, container *pod.Container, cdiName string) {
	switch {
	case len(container.Devices) == MaxDevices:
		field.Errorf("exceeds the limit of %d devices", MaxDevices)
	case len(cdiName) > maxCDINameLength || !cdiNamePattern().MatchString(cdiName):
		field.Errorf("%s is not a CDI name, such as nvidia.com/gpu=0", yamlnode.Quote(cdiName))
	case !slices.Contains(container.Devices, cdiName):
		container.Devices = append(container.Devices, cdiName)
	}
}

// ParseSignal returns the name of a signal with its prefix "SIG", or "" if value is missing.
func ParseSignal(value yamlnode.Value) string {
	name := value.Text()
	if name != "" && !slices.Contains(signalNames, name) && !realTimeSignalPattern().MatchString(name) {
		value.Errorf("%s is not a signal, such as SIGQUIT", yamlnode.Quote(name))
	}
	return name
}
