//go:build !linux

package process

// ProtectFromOOMKiller does nothing, because only Linux has an OOM killer.
func ProtectFromOOMKiller() {}

// WithoutOOMProtection calls fork.
func WithoutOOMProtection(fork func() error) error { return fork() }
