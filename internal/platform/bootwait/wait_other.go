//go:build !linux

package bootwait

import "context"

// Wait returns nil immediately. The boot wait requires systemd.
func (w *Waiter) Wait(context.Context, func(reason string), ...string) error { return nil }

// DescribeMissingMount returns "", because only Linux mounts filesystems late in the boot.
func DescribeMissingMount(string, string) string { return "" }

// FindMountPoint returns "".
func FindMountPoint(string) string { return "" }

// WaitForMounts returns nil immediately.
func WaitForMounts(context.Context, string, string, func(reason string)) error { return nil }
