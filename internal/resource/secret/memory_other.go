//go:build !linux && !windows

package secret

func checkMemoryBacked(string) error { return ErrNotMemoryBacked }
