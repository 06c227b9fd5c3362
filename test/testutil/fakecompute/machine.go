package fakecompute

import (
	"cmp"

	"google.golang.org/api/compute/v1"
)

// Machine is what a VM and an instance template have in common, other than metadata. The zero value is an amd64 Debian VM
// with the default account and scopes.
type Machine struct {
	// ImageProject is the project of a public image, such as "cos-cloud" or "windows-cloud".
	ImageProject string
	IsARM        bool
	// ServiceAccount is an email, or NoServiceAccount.
	ServiceAccount string
	Scopes         []string
}

// NoServiceAccount is the value of Machine.ServiceAccount for a VM without one.
const NoServiceAccount = "none"

func (m Machine) buildServiceAccounts() []*compute.ServiceAccount {
	if m.ServiceAccount == NoServiceAccount {
		return nil
	}
	account := &compute.ServiceAccount{Email: cmp.Or(m.ServiceAccount, DefaultServiceAccount), Scopes: m.Scopes}
	if m.Scopes == nil {
		account.Scopes = []string{compute.DevstorageReadOnlyScope, "https://www.googleapis.com/auth/logging.write"}
	}
	return []*compute.ServiceAccount{account}
}

func (m Machine) getImageProjectPath() string {
	return "projects/" + cmp.Or(m.ImageProject, "debian-cloud")
}

func (m Machine) buildInstanceDisks() []*compute.AttachedDisk {
	license := "https://www.googleapis.com" + BasePath + m.getImageProjectPath() + "/global/licenses/os"
	disk := &compute.AttachedDisk{Boot: true, Architecture: "X86_64", Licenses: []string{license}}
	if m.IsARM {
		disk.Architecture = "ARM64"
	}
	if m.ImageProject == "windows-cloud" {
		disk.GuestOsFeatures = []*compute.GuestOsFeature{{Type: "WINDOWS"}}
	}
	return []*compute.AttachedDisk{disk}
}

// buildTemplateDisks returns a disk that names only its image, because a template has no licenses or features.
func (m Machine) buildTemplateDisks() []*compute.AttachedDisk {
	image := m.getImageProjectPath() + "/global/images/family/stable"
	return []*compute.AttachedDisk{{Boot: true, InitializeParams: &compute.AttachedDiskInitializeParams{SourceImage: image}}}
}
