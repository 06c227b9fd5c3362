package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/util"
	"github.com/kardianos/service"

	"berth/internal/cfg"
	"berth/internal/platform/fsutil"
)

const (
	guestAgentUnit = "google-guest-agent-manager.service"
	unitDir        = "/etc/systemd/system"
)

// unitTemplate is rendered by the service library. No unit is ordered after this one, so it does not delay the boot.
const unitTemplate = `[Unit]
Description={{Description}}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart={{range Arguments}}{{.}} {{end}}
SyslogIdentifier=berth
Restart=always
RestartSec=1

[Install]
WantedBy=multi-user.target
`

func isAdministrator() bool { return os.Geteuid() == 0 }

// getGuestAgentDefaults returns the guest agent's default directories and the path of its config file.
func getGuestAgentDefaults() (defaults guestAgent, configPath string) {
	return guestAgent{pluginDir: "/usr/lib/google/guest_agent", stateDir: "/var/lib/google-guest-agent"}, "/etc/default/instance_configs.cfg"
}

func isGuestAgentEnabled(ctx context.Context) bool {
	return runSystemctl(ctx, "is-enabled", guestAgentUnit) == nil
}

func isGuestAgentRunning(ctx context.Context) bool {
	return !isOfflineRoot() && runSystemctl(ctx, "is-active", guestAgentUnit) == nil
}

// restartGuestAgent restarts the guest agent and reports whether it is running again. If it has not started yet, the restart
// is only queued, because the unit may be ordered after the unit that is installing Berth.
func restartGuestAgent(ctx context.Context) (restarted bool, err error) {
	switch {
	case isOfflineRoot():
		return false, nil
	case isGuestAgentRunning(ctx):
		return true, runSystemctl(ctx, "restart", guestAgentUnit)
	case isGuestAgentEnabled(ctx):
		return false, runSystemctl(ctx, "restart", "--no-block", guestAgentUnit)
	}
	return false, nil
}

// isOfflineRoot reports whether the root directory is not that of a running systemd, as in an image build. No unit can be
// started there.
func isOfflineRoot() bool {
	ownRoot, ownErr := os.Stat("/")
	initRoot, initErr := os.Stat("/proc/1/root")
	// IsRunningSystemd is not sufficient, because a chroot may have the build host's /run mounted.
	inChroot := ownErr == nil && initErr == nil && !os.SameFile(ownRoot, initRoot)
	return inChroot || !util.IsRunningSystemd()
}

// systemdService adds the desired content of the unit file to the library's service handle.
type systemdService struct {
	service.Service
	unitText string
}

// newService always selects systemd, because the library would detect System V in an image build.
func newService(config *service.Config) (service.Service, error) {
	if isOfflineRoot() {
		if err := os.Setenv("SYSTEMD_OFFLINE", "1"); err != nil {
			return nil, err
		}
	}
	// The library does not escape % and $, which systemd expands.
	execStart := []string{strings.ReplaceAll(strconv.Quote(config.Executable), "%", "%%")}
	for _, arg := range config.Arguments {
		execStart = append(execStart, strings.NewReplacer("%", "%%", "$", "$$").Replace(strconv.Quote(arg)))
	}
	config.Arguments = execStart
	config.Option = service.KeyValue{"SystemdScript": unitTemplate}
	renderer := strings.NewReplacer(
		"{{Description}}", config.Description, "{{range Arguments}}{{.}} {{end}}", strings.Join(execStart, " ")+" ")
	for _, system := range service.AvailableSystems() {
		if system.String() == "linux-systemd" {
			handle, err := system.New(nil, config)
			return systemdService{Service: handle, unitText: renderer.Replace(unitTemplate)}, err
		}
	}
	return nil, service.ErrNoServiceSystemDetected
}

func getUnitPath(name string) string { return filepath.Join(unitDir, name+".service") }

func serviceExists(name string) bool { return pathExists(getUnitPath(name)) }

// readServiceBinary returns the executable of the installed service, or "".
func readServiceBinary() string {
	unit, _ := os.ReadFile(getUnitPath(ServiceName)) // It is missing unless Berth is a service.
	_, execStart, _ := strings.Cut(string(unit), "\nExecStart=")
	quoted, err := strconv.QuotedPrefix(execStart)
	if err != nil {
		return ""
	}
	path, _ := strconv.Unquote(quoted) // QuotedPrefix has validated it.
	return strings.ReplaceAll(path, "%%", "%")
}

// linkSavedFlags makes the saved flags at flagsPath available to executables in other directories.
func linkSavedFlags(flagsPath string) error {
	linkPath := cfg.InstalledLinkPath()
	if target, err := os.Readlink(linkPath); err == nil && target == flagsPath {
		return nil
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(linkPath), 0o755), fsutil.RemoveAll(linkPath)); err != nil {
		return err
	}
	return os.Symlink(flagsPath, linkPath)
}

// prepareServiceInstall stops an existing unit. It removes one that is outdated or disabled, because registerService cannot
// overwrite it. Replacing a unit takes four reloads of systemd, during which no agent runs.
func (in Installation) prepareServiceInstall(name string) error {
	handle, _, err := in.openService(name)
	if err != nil {
		return err
	}
	unitText, err := os.ReadFile(getUnitPath(name))
	isEnabled := pathExists(filepath.Join(unitDir, "multi-user.target.wants", name+".service"))
	if err == nil && isEnabled && string(unitText) == handle.(systemdService).unitText {
		return stopService(handle)
	}
	return in.removeService(name)
}

// registerService creates and enables the unit, unless prepareServiceInstall has retained it.
func registerService(name string, handle service.Service) error {
	if serviceExists(name) {
		return nil
	}
	if _, err := exec.LookPath("systemctl"); err != nil {
		return errors.New("this system has no systemd; run `core_plugin run` under its service manager")
	}
	if err := handle.Install(); err != nil {
		return err
	}
	return fsutil.SyncTree(unitDir)
}

// startService only queues the start, because systemd may be waiting for the unit that is installing Berth.
func startService(ctx context.Context, name string) error {
	return runSystemctl(ctx, "start", "--no-block", name+".service")
}

func runSystemctl(ctx context.Context, args ...string) error {
	if output, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(output))
	}
	return nil
}
