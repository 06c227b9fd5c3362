package compose

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

const (
	gpuNamePrefix        = "nvidia.com/gpu="
	allGPUs              = "all"
	allDevicePermissions = "rwm"
)

var devicePermissionsPattern = yamlnode.NewPattern(`^[rwm][rwm]?[rwm]?$`)

// parseDevices parses devices, gpus, runtime and the device reservations of deploy.resources.
func (s *service) parseDevices(reservations yamlnode.Value) {
	for _, item := range s.fields.Get("devices").Items() {
		s.parseDevice(item)
	}
	gpus := s.fields.Get("gpus")
	if gpus.IsList() {
		for _, item := range gpus.Items() {
			s.parseDeviceRequest(item, false)
		}
	} else if gpus.Enum(allGPUs) != "" {
		podfield.AddDevice(gpus, &s.main, gpuNamePrefix+allGPUs)
	}
	for _, item := range reservations.Items() {
		s.parseDeviceRequest(item, true)
	}
	switch runtime := s.fields.Get("runtime"); runtime.Text() {
	case "", "runc", "crun", "io.containerd.runc.v2":
	case "nvidia":
		s.applyNVIDIARuntime(runtime)
	default:
		runtime.Errorf("%s is not supported: Berth runs containers with crun or runc; remove this key", yamlnode.Quote(runtime.Text()))
	}
}

// parseDevice parses HOST_PATH[:PATH][:PERMISSIONS], a CDI name, or the long syntax of either.
func (s *service) parseDevice(item yamlnode.Value) {
	var device pod.HostDevice
	if item.IsMap() {
		object := parseObject(item, deviceSchema)
		device = pod.HostDevice{
			HostPath: object.Get("source").Required().Text(), Path: object.Get("target").Text(), Permissions: object.Get("permissions").Text(),
		}
	} else {
		device = splitDevice(item.Required().Text())
	}
	if isCDIName(device.HostPath) {
		podfield.AddDevice(item, &s.main, device.HostPath)
		return
	}
	device.Path = cmp.Or(device.Path, device.HostPath)
	device.Permissions = cmp.Or(device.Permissions, allDevicePermissions)
	if !path.IsAbs(device.HostPath) || !path.IsAbs(device.Path) || !devicePermissionsPattern().MatchString(device.Permissions) {
		item.Errorf("must be HOST_PATH[:PATH][:rwm] with absolute paths, or a CDI name such as nvidia.com/gpu=0")
	}
	device.HostPath = path.Clean(device.HostPath)
	device.Path = podfield.CleanMountPath(item, device.Path)
	s.main.HostDevices = slices.DeleteFunc(s.main.HostDevices, func(other pod.HostDevice) bool { return other.Path == device.Path })
	if len(s.main.HostDevices) == podfield.MaxDevices {
		item.Errorf("exceeds the limit of %d devices", podfield.MaxDevices)
		return
	}
	s.main.HostDevices = append(s.main.HostDevices, device)
}

func isCDIName(source string) bool { return !path.IsAbs(source) && strings.Contains(source, "=") }

func splitDevice(text string) pod.HostDevice {
	if isCDIName(text) {
		return pod.HostDevice{HostPath: text}
	}
	hostPath, remainder, _ := strings.Cut(text, ":")
	if devicePermissionsPattern().MatchString(remainder) {
		return pod.HostDevice{HostPath: hostPath, Permissions: remainder}
	}
	containerPath, permissions, _ := strings.Cut(remainder, ":")
	return pod.HostDevice{HostPath: hostPath, Path: containerPath, Permissions: permissions}
}

// parseDeviceRequest parses an item of gpus, or a reservation, which needs a capability or a driver to say what it selects.
func (s *service) parseDeviceRequest(item yamlnode.Value, isReservation bool) {
	request := parseObject(item.Required(), deviceRequestSchema)
	driverField, countField, ids := request.Get("driver"), request.Get("count"), request.Get("device_ids").Items()
	driver := driverField.Text()
	capabilities := request.Get("capabilities").TextList()
	prefix := gpuNamePrefix
	switch {
	case driver == "cdi":
		prefix = ""
		if len(ids) == 0 {
			request.Get("device_ids").Errorf("is required with the driver cdi")
		}
	case driver != "" && driver != "nvidia":
		driverField.Errorf("%s is not supported: use nvidia, or cdi with CDI names in device_ids", yamlnode.Quote(driver))
	case driver == "" && isReservation && !slices.Contains(capabilities, "gpu"):
		item.Errorf("selects no device that Berth knows; add capabilities: [gpu], or use the driver cdi")
	}
	for _, id := range ids {
		podfield.AddDevice(id, &s.main, prefix+id.Required().Text())
	}
	switch count := countField.Text(); {
	case len(ids) > 0 && count != "":
		countField.Errorf("cannot be set together with device_ids; remove one of them")
	case len(ids) > 0 || driver == "cdi":
	case count == "" || count == "-1" || strings.EqualFold(count, allGPUs):
		podfield.AddDevice(item, &s.main, prefix+allGPUs)
	default:
		for index := range countField.Int(0, podfield.MaxDevices) {
			podfield.AddDevice(countField, &s.main, prefix+strconv.FormatInt(index, 10))
		}
	}
}

// applyNVIDIARuntime adds the GPUs that NVIDIA's runtime would, unless the service requests some itself.
func (s *service) applyNVIDIARuntime(field yamlnode.Value) {
	if slices.ContainsFunc(s.main.Devices, func(name string) bool { return strings.HasPrefix(name, gpuNamePrefix) }) {
		return
	}
	visibleDevices := allGPUs
	if index := slices.IndexFunc(s.main.Env, func(variable pod.EnvVar) bool { return variable.Name == "NVIDIA_VISIBLE_DEVICES" }); index >= 0 {
		visibleDevices = s.main.Env[index].Value
	}
	for id := range strings.SplitSeq(visibleDevices, ",") {
		id = strings.TrimSpace(id)
		if !slices.Contains([]string{"", "none", "void"}, id) {
			podfield.AddDevice(field, &s.main, gpuNamePrefix+id)
		}
	}
}
