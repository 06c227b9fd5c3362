//go:build !linux

package network

import "berth/internal/pod"

// SetDeclarations is a no-op. Pods use the host's resolver and hosts file, which Berth does not edit.
func (m *Manager) SetDeclarations(map[pod.Name]Declaration) error { return nil }

// UpdateHostsFile is a no-op, like SetDeclarations.
func (m *Manager) UpdateHostsFile(pod.RunID) error { return nil }
