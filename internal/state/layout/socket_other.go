//go:build !linux

package layout

// ListSocketDirs returns the directories that have the agent's control socket.
func ListSocketDirs(stateDir string) []string { return []string{stateDir} }
