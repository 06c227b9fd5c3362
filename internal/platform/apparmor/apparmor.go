// Package apparmor loads the default AppArmor profile of containers, and finds the profiles that the kernel has loaded.
package apparmor

import (
	"bytes"
	"context"
	_ "embed" // for defaultProfileText
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"berth/internal/platform/executable"
)

// DefaultProfile is the name of Berth's profile.
const DefaultProfile = "berth-default"

const (
	parserName    = "apparmor_parser"
	parserTimeout = time.Minute
)

//go:embed berth-default
var defaultProfileText string

// Host is the AppArmor state of a kernel. It is safe for concurrent use.
type Host struct {
	enabledFile, profilesFile string
	// loadMu serializes the runs of the parser.
	loadMu sync.Mutex
}

// NewHost returns the Host whose sysfs is mounted at sysfsDir. It performs no I/O.
func NewHost(sysfsDir string) *Host {
	return &Host{
		enabledFile:  filepath.Join(sysfsDir, "module/apparmor/parameters/enabled"),
		profilesFile: filepath.Join(sysfsDir, "kernel/security/apparmor/profiles"),
	}
}

// IsEnabled reports whether AppArmor is on, and this process can read its list of profiles. That is false in most containers.
func (h *Host) IsEnabled() bool {
	if value, err := os.ReadFile(h.enabledFile); err != nil || !bytes.HasPrefix(value, []byte("Y")) {
		return false
	}
	profiles, err := os.Open(h.profilesFile)
	return err == nil && profiles.Close() == nil
}

// IsLoaded reports whether the kernel has the profile name.
func (h *Host) IsLoaded(name string) bool {
	profiles, _ := os.ReadFile(h.profilesFile) // an unreadable list is empty
	for line := range strings.Lines(string(profiles)) {
		if loaded, _, _ := strings.CutLast(line, " ("); loaded == name { // a line is "NAME (MODE)"
			return true
		}
	}
	return false
}

// EnsureDefaultProfile loads DefaultProfile unless the kernel has it.
func (h *Host) EnsureDefaultProfile(ctx context.Context) error {
	if h.IsLoaded(DefaultProfile) {
		return nil
	}
	h.loadMu.Lock()
	defer h.loadMu.Unlock()
	if h.IsLoaded(DefaultProfile) {
		return nil
	}
	return runParser(ctx)
}

// ReplaceDefaultProfile loads this version of DefaultProfile, which then also applies to running containers.
func (h *Host) ReplaceDefaultProfile(ctx context.Context) error {
	h.loadMu.Lock()
	defer h.loadMu.Unlock()
	return runParser(ctx)
}

// runParser writes no file, because the cache directory is read-only on some hosts.
func runParser(ctx context.Context) error {
	parserPath, err := executable.FindSystemTool(parserName)
	if err != nil {
		return fmt.Errorf("load AppArmor profile %s: %w", DefaultProfile, err)
	}
	ctx, cancel := context.WithTimeout(ctx, parserTimeout)
	defer cancel()
	parser := exec.CommandContext(ctx, parserPath, "--replace", "--skip-cache")
	parser.Stdin = strings.NewReader(defaultProfileText)
	parser.WaitDelay = time.Second
	if output, err := parser.CombinedOutput(); err != nil {
		return fmt.Errorf("load AppArmor profile %s: %s: %w: %s", DefaultProfile, parserName, err, bytes.TrimSpace(output))
	}
	return nil
}
