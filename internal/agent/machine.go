package agent

import (
	"sync/atomic"

	"berth/internal/api/supervisorapi"
	"berth/internal/metadata"
	"berth/internal/platform/hostinfo"
	"berth/internal/pod/lifecycle"
	"berth/internal/state/layout"
	supervisorclient "berth/internal/supervisor/client"
)

// machine implements reconciler.Host for the VM that the agent runs on.
type machine struct {
	paths       layout.Layout
	getFirmware func() metadata.Firmware
	identity    atomic.Pointer[metadata.Identity]
}

func (m *machine) setIdentity(identity metadata.Identity) { m.identity.Store(&identity) }

// getIdentity returns the VM's identity, and false until the metadata server has returned it.
func (m *machine) getIdentity() (metadata.Identity, bool) {
	if identity := m.identity.Load(); identity != nil {
		return *identity, true
	}
	return metadata.Identity{}, false
}

func (m *machine) GetMachineIdentity() lifecycle.MachineIdentity {
	identity, _ := m.getIdentity()
	return lifecycle.MachineIdentity{InstanceID: identity.InstanceID, FirmwareUUID: m.getFirmware().UUID}
}

func (m *machine) GetFreeMemory() int64 {
	_, freeBytes := hostinfo.ReadMemory()
	return freeBytes
}

func (m *machine) GetRunMemory(status supervisorapi.RunStatus) int64 {
	return supervisorclient.GetMemoryUsage(m.paths, status)
}
