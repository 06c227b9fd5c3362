package control

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler"
	"berth/internal/resource/network/names"
)

// addressTimeout limits how long a status query waits for the network module, whose lock is held while a run is attached.
const addressTimeout = 30 * time.Millisecond

// detailsReader adds pod.Details to a status document. It is safe for concurrent use.
type detailsReader struct {
	pods       *reconciler.Snapshots
	getAddress func(pod.RunID) netip.Addr
	lookups    singleflight.Group
	// addresses is the result of the last lookup that has completed, or nil.
	addresses atomic.Pointer[map[pod.RunID]netip.Addr]
}

func (d *detailsReader) addDetails(report pod.Report) pod.Report {
	addresses := d.lookupAddresses()
	report.Pods = slices.Clone(report.Pods)
	for i := range report.Pods {
		status := &report.Pods[i]
		snapshot, exists := d.pods.Get(status.Name)
		if !exists {
			continue
		}
		if instance := cmp.Or(snapshot.Record.Current, snapshot.Record.Next); instance != nil {
			status.Details = buildDetails(status.Name, &instance.Revision)
			if address := addresses[pod.RunID{Pod: status.Name, RunNumber: instance.RunNumber}]; address.IsValid() {
				status.Address = address.String()
			}
		}
	}
	return report
}

// lookupAddresses returns the address of each pod's current run. After addressTimeout, it returns the previous result.
func (d *detailsReader) lookupAddresses() map[pod.RunID]netip.Addr {
	done := d.lookups.DoChan("", func() (any, error) {
		addresses := map[pod.RunID]netip.Addr{}
		for _, snapshot := range d.pods.List() {
			if current := snapshot.Record.Current; current != nil && current.RunNumber != 0 {
				run := pod.RunID{Pod: snapshot.Record.Name, RunNumber: current.RunNumber}
				addresses[run] = d.getAddress(run)
			}
		}
		d.addresses.Store(&addresses)
		return struct{}{}, nil
	})
	select {
	case <-done:
	case <-time.After(addressTimeout):
	}
	if addresses := d.addresses.Load(); addresses != nil {
		return *addresses
	}
	return nil
}

// buildDetails returns the details that revision determines, which are all except the address.
func buildDetails(name pod.Name, revision *lifecycle.Revision) pod.Details {
	spec := &revision.Spec
	details := pod.Details{
		HostNetwork: spec.HostNetwork, Ports: spec.Ports(), Hostnames: listHostnames(name, spec), DependsOn: spec.Policy.DependsOn,
	}
	for i := range spec.Containers {
		for _, mount := range spec.Containers[i].Mounts {
			volume, _ := spec.FindVolume(mount.Volume)
			details.Mounts = append(details.Mounts, describeMount(spec.Containers[i].Name, mount, volume))
		}
	}
	for _, mountPath := range revision.ImageVolumes {
		details.Mounts = append(details.Mounts, pod.MountStatus{Path: mountPath, Kind: pod.VolumeKindImage})
	}
	return details
}

func listHostnames(name pod.Name, spec *pod.Spec) []string {
	hostnames := []string{names.FormatPodName(name)}
	for _, service := range spec.Policy.Services {
		serviceNames := names.ListServiceNames(service)
		hostnames = append(hostnames, serviceNames[0], serviceNames[len(serviceNames)-1]) // the shortest and the longest
	}
	for _, network := range spec.Membership.Networks {
		for _, hostname := range network.Hostnames {
			if !slices.Contains(hostnames, hostname) {
				hostnames = append(hostnames, hostname)
			}
		}
	}
	return hostnames
}

func describeMount(container string, mount pod.Mount, volume pod.Volume) pod.MountStatus {
	status := pod.MountStatus{Volume: mount.Volume, Container: container, Path: mount.Path, SubPath: mount.SubPath, ReadOnly: mount.ReadOnly}
	switch {
	case volume.HostPath != nil:
		status.Kind = pod.VolumeKindHostPath
		status.Source = volume.HostPath.Path
	case volume.Disk != nil:
		status.Kind = pod.VolumeKindDisk
		status.Source = volume.Disk.Name
	case volume.NamedVolume != "":
		status.Kind = pod.VolumeKindNamed
		status.Source = volume.NamedVolume
		if volume.Bind != nil {
			status.SubPath = path.Join(volume.Bind.Path, mount.SubPath)
		}
	case volume.Files != nil:
		status.Kind = pod.VolumeKindFiles
		status.ReadOnly = mount.ReadOnly || !volume.Files.Writable
	case volume.EmptyDir != nil && volume.EmptyDir.Memory:
		status.Kind = pod.VolumeKindMemory
	default:
		status.Kind = pod.VolumeKindEmptyDir
	}
	return status
}
