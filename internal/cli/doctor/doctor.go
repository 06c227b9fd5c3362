// Package doctor implements "berth doctor", which checks whether a host can run pods and suggests a fix for each failure.
// The checks are read-only and do not require the agent. Every call to another process has a timeout.
package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/docker/go-units"

	"berth/internal/cfg"
	"berth/internal/metadata"
	"berth/internal/platform/fsutil"
)

// checkTimeout limits each check that calls another process.
const checkTimeout = 3 * time.Second

// Level is the severity of a Result.
type Level string

const (
	// LevelOK indicates a passed check.
	LevelOK Level = "ok"
	// LevelWarning indicates that a feature is limited.
	LevelWarning Level = "warning"
	// LevelError indicates that pods cannot run.
	LevelError Level = "problem"
)

// Result is the outcome of one check.
type Result struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	// Remediation is empty if and only if Level is LevelOK.
	Remediation string `json:"remedy,omitempty"`
}

func newPassResult(check, detail string) Result {
	return Result{Check: check, Level: LevelOK, Detail: detail}
}

func newWarningResult(check, detail, remediation string) Result {
	return Result{Check: check, Level: LevelWarning, Detail: detail, Remediation: remediation}
}

func newErrorResult(check, detail, remediation string) Result {
	return Result{Check: check, Level: LevelError, Detail: detail, Remediation: remediation}
}

// Options describes the installation to check.
type Options struct {
	StateDir string
	// ConfigPath is empty for the default config file.
	ConfigPath string
	// AgentPath is the path of core_plugin that remediations refer to.
	AgentPath string
	Metadata  *metadata.Client
}

// RunChecks runs all checks and returns their results.
func RunChecks(ctx context.Context, opts Options) []Result {
	config, configResult := opts.checkConfig()
	existingDir := findExistingAncestor(opts.StateDir)
	cloudResults, hasKonletKey := checkCloud(ctx, opts.Metadata, config)
	return slices.Concat(
		opts.checkAgent(ctx),
		[]Result{configResult},
		checkContainerSupport(ctx, config, existingDir),
		[]Result{checkDiskSpace(existingDir, config.Disk.MinFree)},
		cloudResults,
		checkKonlet(ctx, opts.StateDir, hasKonletKey),
	)
}

// findExistingAncestor returns dir or its closest existing ancestor. The state directory is missing until the agent's first start.
func findExistingAncestor(dir string) string {
	for {
		if _, err := os.Stat(dir); err == nil || filepath.Dir(dir) == dir {
			return dir
		}
		dir = filepath.Dir(dir)
	}
}

// formatRestartCommand returns the quoted command that restarts the agent.
func (o Options) formatRestartCommand() string { return "'" + o.AgentPath + " service install'" }

// checkConfig loads the config file. If that fails, it returns the default config for the other checks.
func (o Options) checkConfig() (cfg.Config, Result) {
	const check = "config"
	config, err := cfg.Load(o.ConfigPath)
	switch {
	case err != nil:
		remediation := "Correct the file, then restart the agent with " + o.formatRestartCommand() + "."
		return cfg.Default(), newErrorResult(check, err.Error(), remediation)
	case config.Path == "":
		return config, newPassResult(check, "no file, so the defaults apply")
	}
	return config, newPassResult(check, config.Path)
}

// pullHeadroomBytes is the free space above [disk] min_free that a typical image pull needs.
const pullHeadroomBytes = units.GiB

func checkDiskSpace(dir string, minFreeBytes int64) Result {
	const (
		check       = "disk space"
		remediation = "Run 'berth prune', or enlarge the disk."
	)
	space, err := fsutil.GetDiskSpace(dir)
	if err != nil {
		return newWarningResult(check, err.Error(), "Check that the state directory is readable.")
	}
	detail := fmt.Sprintf("%s free in %s", units.BytesSize(float64(space.FreeBytes)), dir)
	switch {
	case space.LowOnInodes:
		return newErrorResult(check, dir+" is out of inodes", remediation)
	case space.FreeBytes < minFreeBytes:
		return newErrorResult(check, detail+", which is below [disk] min_free", remediation)
	case space.FreeBytes < minFreeBytes+pullHeadroomBytes:
		return newWarningResult(check, detail, remediation)
	}
	return newPassResult(check, detail)
}
