package lifecycle

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"berth/internal/pod"
)

const (
	// maxListedBlockers limits the fields that one blocker message names. The message is part of the pod's status.
	maxListedBlockers = 3

	jobBlocker = "the pod is a job"
)

// formatSetting returns the name that the revision's manifest format has for the annotation berth/NAME.
func (r *Revision) formatSetting(name string) string {
	return r.selectWording("berth/"+name, "x-berth."+strings.ReplaceAll(name, "-", "_"))
}

// selectWording returns composeText for a Compose service, and otherwise text.
func (r *Revision) selectWording(text, composeText string) string {
	if r.Spec.Compat.Compose {
		return composeText
	}
	return text
}

// DescribeStrategy states whether an update to revision overlaps, and whether a failed one is rolled back. revision needs
// only a Spec. healthCheckGates is set if its HealthChecks act as readiness probes. The result does not cover what is known
// only during an update: the free memory, and the blockers of the revision that is replaced.
func DescribeStrategy(revision *Revision, healthCheckGates bool) pod.UpdateStrategy {
	overlapBlocker := strings.Join(revision.listOverlapBlockers(healthCheckGates), ". ")
	rollbackBlocker := revision.describeRollbackBlocker()
	return pod.UpdateStrategy{
		Overlap: overlapBlocker == "", OverlapBlocker: overlapBlocker,
		Rollback: rollbackBlocker == "", RollbackBlocker: rollbackBlocker,
	}
}

// canOverlapUpdate reports whether next may start while previous, which uses previousMemoryBytes, is still serving.
// healthCheckGates is set if the HealthChecks of next act as readiness probes.
func canOverlapUpdate(previous, next *Revision, healthCheckGates bool, previousMemoryBytes, freeMemoryBytes int64) bool {
	if previous.Spec.Job || len(next.listOverlapBlockers(healthCheckGates)) > 0 {
		return false
	}
	policy := next.Spec.Policy
	if policy.UpdateMode == pod.UpdateOverlap {
		return true
	}
	if previous.Spec.HostNetwork || len(previous.listExclusiveDevices(policy)) > 0 {
		return false
	}
	return !inferImageVolumes(previous, next).HasUnsharedData(policy) && max(next.sumDeclaredMemory(), previousMemoryBytes) <= freeMemoryBytes
}

// inferImageVolumes returns previous, or a copy with the ImageVolumes of next if previous was stored without its own and
// has the same images.
func inferImageVolumes(previous, next *Revision) *Revision {
	if !previous.hasUnknownImageVolumes() || !maps.Equal(previous.Digests, next.Digests) {
		return previous
	}
	inferred := *previous
	inferred.ImageVolumes = next.ImageVolumes
	return &inferred
}

// HasUnsharedData reports whether the revision can write to a volume that outlives its run and that policy.SharedVolumes
// does not list. An image VOLUME whose path was not stored is unshared.
func (r *Revision) HasUnsharedData(policy pod.Policy) bool {
	return len(r.listUnsharedData(policy)) > 0
}

func (r *Revision) hasUnknownImageVolumes() bool {
	return r.HasImageVolumes && len(r.ImageVolumes) == 0
}

// listUnsharedData names each writable persistent volume that policy.SharedVolumes does not list.
func (r *Revision) listUnsharedData(policy pod.Policy) []string {
	var fields []string
	for _, volume := range r.Spec.Volumes {
		if !volume.StoresData() || !r.mountsWritable(volume.Name) || slices.Contains(policy.SharedVolumes, volume.Name) {
			continue
		}
		// A konlet declaration writes a named volume as a relative hostPath.
		source := "hostPath"
		if volume.Disk != nil {
			source = "gcePersistentDisk"
		} else if volume.NamedVolume != "" && !r.Spec.Compat.EmulatesDocker() {
			source = "persistentVolumeClaim"
		}
		fields = append(fields, r.selectWording(fmt.Sprintf("volumes[%s].%s", volume.Name, source), r.describeMount(volume.Name)))
	}
	for _, declaredPath := range r.ImageVolumes {
		if cleaned := path.Join("/", declaredPath); !slices.Contains(policy.SharedVolumes, cleaned) && !pod.IsTemporaryImageVolume(cleaned) {
			fields = append(fields, "the image's VOLUME "+cleaned)
		}
	}
	if r.hasUnknownImageVolumes() {
		fields = append(fields, "an image's VOLUME (the next update or berth restart reads its path)")
	}
	return fields
}

// describeMount names a volume by its first mount path, which x-berth.shared_volumes accepts for every kind of volume.
func (r *Revision) describeMount(volumeName string) string {
	for i := range r.Spec.Containers {
		for _, mount := range r.Spec.Containers[i].Mounts {
			if mount.Volume == volumeName {
				return "the mount at " + mount.Path
			}
		}
	}
	return "the volume " + volumeName
}

func (r *Revision) mountsWritable(volumeName string) bool {
	return r.hasContainer(func(container *pod.Container) bool {
		return slices.ContainsFunc(container.Mounts, func(mount pod.Mount) bool { return mount.Volume == volumeName && !mount.ReadOnly })
	})
}

// describeUnsharedData returns "" if the revision's own policy shares all of its persistent data.
func (r *Revision) describeUnsharedData() string {
	switch fields := r.listUnsharedData(r.Spec.Policy); len(fields) {
	case 0:
		return ""
	case 1:
		return fields[0] + " is writable; list it in " + r.formatSetting("shared-volumes")
	default:
		return joinFields(fields) + " are writable; list them in " + r.formatSetting("shared-volumes")
	}
}

// describeRollbackBlocker returns "" if a failed update to the revision is rolled back even after it has run.
func (r *Revision) describeRollbackBlocker() string {
	allowRemedy := "set " + r.formatSetting("rollback") + `: "true"`
	switch rollback := r.Spec.Policy.Rollback; {
	case r.Spec.Job:
		return jobBlocker
	case rollback != nil && *rollback:
		return ""
	case rollback != nil:
		return r.formatSetting("rollback") + ` is "false"; ` + allowRemedy
	}
	if unshared := r.describeUnsharedData(); unshared != "" {
		return unshared + ", or " + allowRemedy + ", if older code can reopen the data"
	}
	return ""
}

// listOverlapBlockers describes everything in the revision that prevents overlap, each with its remedy.
func (r *Revision) listOverlapBlockers(healthCheckGates bool) []string {
	spec := &r.Spec
	forceOverlapRemedy := "set " + r.formatSetting("update") + ": overlap if two copies can run at once"
	switch {
	case spec.Job:
		return []string{jobBlocker}
	case spec.Policy.UpdateMode == pod.UpdateOverlap:
		return nil
	case spec.Policy.UpdateMode == pod.UpdateRecreate:
		return []string{r.selectWording("berth/update or strategy.type", "x-berth.update") + " is recreate; " + forceOverlapRemedy}
	case spec.HostNetwork:
		return []string{r.describeHostNetwork() + "; " + forceOverlapRemedy + " (for example with SO_REUSEPORT)"}
	}
	var blockers []string
	if unshared := r.describeUnsharedData(); unshared != "" {
		blockers = append(blockers, unshared+" if two revisions can write at once")
	}
	if devices := r.listExclusiveDevices(spec.Policy); len(devices) > 0 {
		blockers = append(blockers, "a device may be held through "+joinFields(devices)+"; "+forceOverlapRemedy)
	}
	if !hasSwitchableTraffic(spec) {
		cause := r.selectWording("no port has a hostPort and no Service selects the pod", "the service has no published port and no network name")
		blockers = append(blockers, cause+", so there is no traffic to switch; add either, or "+forceOverlapRemedy)
	}
	if !r.hasReadinessProbe() && (!healthCheckGates || len(r.HealthChecks) == 0) {
		blockers = append(blockers, r.selectWording("no container has a readinessProbe", "the service has no healthcheck")+"; add one")
	}
	return blockers
}

// hasSwitchableTraffic reports whether clients reach the pod through a published port, a Service or a Compose name.
func hasSwitchableTraffic(spec *pod.Spec) bool {
	return len(spec.Policy.Services) > 0 ||
		slices.ContainsFunc(spec.Ports(), func(port pod.Port) bool { return port.HostPort != 0 }) ||
		slices.ContainsFunc(spec.Membership.Networks, func(network pod.NetworkAttachment) bool { return len(network.Hostnames) > 0 })
}

// describeHostNetwork names the reason why the revision uses the host's network.
func (r *Revision) describeHostNetwork() string {
	switch {
	case r.Spec.Compat.EmulatesDocker():
		return "a konlet declaration implies hostNetwork"
	case r.Spec.Home != nil:
		return "a p2 manifest implies hostNetwork"
	case r.hasContainer(func(container *pod.Container) bool { return container.Artifact != nil }):
		return "an artifact implies hostNetwork"
	}
	return r.selectWording("hostNetwork is true", "network_mode is host")
}

// listExclusiveDevices names the fields that give the revision access to a device, except the volumes that policy shares.
func (r *Revision) listExclusiveDevices(policy pod.Policy) []string {
	var fields []string
	for _, volume := range r.Spec.Volumes {
		if isDeviceVolume(volume) && !slices.Contains(policy.SharedVolumes, volume.Name) {
			fields = append(fields, r.selectWording(fmt.Sprintf("volumes[%s].hostPath", volume.Name), r.describeMount(volume.Name)))
		}
	}
	for i := range r.Spec.Containers {
		switch container := &r.Spec.Containers[i]; {
		case container.Security.Privileged:
			fields = append(fields, r.selectWording(fmt.Sprintf("containers[%s].securityContext.privileged", container.Name), "privileged"))
		case len(container.Devices) > 0:
			fields = append(fields, fmt.Sprintf("containers[%s] (%s)", container.Name, container.Devices[0]))
		case len(container.HostDevices) > 0:
			fields = append(fields, fmt.Sprintf("containers[%s] (%s)", container.Name, container.HostDevices[0].HostPath))
		}
	}
	return fields
}

func isDeviceVolume(volume pod.Volume) bool {
	hostPath := volume.HostPath
	if hostPath == nil {
		return false
	}
	return hostPath.Type == pod.HostPathCharDevice || hostPath.Type == pod.HostPathBlockDevice || strings.HasPrefix(hostPath.Path+"/", "/dev/")
}

// joinFields returns "a", "a and b", or "a, b, c and 2 more". fields must not be empty.
func joinFields(fields []string) string {
	if len(fields) > maxListedBlockers {
		return fmt.Sprintf("%s and %d more", strings.Join(fields[:maxListedBlockers], ", "), len(fields)-maxListedBlockers)
	}
	lastIndex := len(fields) - 1
	if lastIndex == 0 {
		return fields[0]
	}
	return strings.Join(fields[:lastIndex], ", ") + " and " + fields[lastIndex]
}

// sumDeclaredMemory returns the sum over all containers of the larger of the memory request and limit, in bytes.
func (r *Revision) sumDeclaredMemory() int64 {
	var totalBytes int64
	for i := range r.Spec.Containers {
		resources := r.Spec.Containers[i].Resources
		totalBytes += max(resources.MemoryRequest, resources.MemoryLimit)
	}
	return totalBytes
}
