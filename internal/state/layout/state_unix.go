//go:build unix

package layout

// protectStateDir does nothing on Unix, where the directory's mode restricts access.
func protectStateDir(string) error { return nil }
