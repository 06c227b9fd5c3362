package gce

import (
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"berth/packaging"
)

// Machine describes a VM or an instance template, as far as that determines whether it can install a package.
type Machine struct {
	Platform packaging.Platform
	// Arch is "amd64" or "arm64", or empty if it is unknown.
	Arch string
	// IsCOS is set for Container-Optimized OS.
	IsCOS bool
	// ServiceAccount is an email, "default" in a template that uses the project's default account, or empty.
	ServiceAccount string
	// HasStorageScope reports whether the account's access scopes allow reads from Cloud Storage.
	HasStorageScope bool
}

// defaultAccountAlias stands for the project's default service account in an instance template.
const defaultAccountAlias = "default"

func newMachine(disks []*compute.AttachedDisk, accounts []*compute.ServiceAccount) Machine {
	machine := Machine{Platform: packaging.Linux}
	if index := slices.IndexFunc(disks, func(disk *compute.AttachedDisk) bool { return disk.Boot }); index >= 0 {
		disk := disks[index]
		parameters := getOrZero(disk.InitializeParams)
		// A template has only the image's URL. A VM's disk has licenses, which a custom image inherits.
		origins := slices.Concat(disk.Licenses, parameters.Licenses, []string{parameters.SourceImage})
		isFromProject := func(project string) bool {
			return slices.ContainsFunc(origins, func(url string) bool { return slices.Contains(strings.Split(url, "/"), project) })
		}
		hasWindowsFeature := slices.ContainsFunc(disk.GuestOsFeatures, func(f *compute.GuestOsFeature) bool { return f.Type == "WINDOWS" })
		if hasWindowsFeature || isFromProject("windows-cloud") || isFromProject("windows-sql-cloud") {
			machine.Platform = packaging.Windows
		}
		machine.IsCOS = isFromProject("cos-cloud")
		switch disk.Architecture + parameters.Architecture {
		case "X86_64":
			machine.Arch = "amd64"
		case "ARM64":
			machine.Arch = "arm64"
		}
	}
	if len(accounts) > 0 {
		machine.ServiceAccount = accounts[0].Email
		machine.HasStorageScope = slices.ContainsFunc(accounts[0].Scopes, func(scope string) bool {
			name := strings.TrimPrefix(scope, "https://www.googleapis.com/auth/")
			return strings.HasPrefix(name, "cloud-platform") ||
				slices.Contains([]string{"devstorage.read_only", "devstorage.read_write", "devstorage.full_control"}, name)
		})
	}
	return machine
}
