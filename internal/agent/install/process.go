package install

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/cfg"
)

// agentMode is the way in which an agent was started.
type agentMode int

const (
	modeNotAgent agentMode = iota
	modePlugin
	modeFallback
	// modeRun is the service, or an agent in the foreground.
	modeRun
)

// parseAgentArgs returns the mode and the --state-dir value of a core_plugin process with the arguments args.
func parseAgentArgs(args []string) (mode agentMode, stateDir string) {
	for index := 0; index < len(args); index++ {
		name, value, hasValue := strings.Cut(strings.TrimLeft(args[index], "-"), "=")
		switch {
		case args[index] == "run":
			if mode == modeNotAgent {
				mode = modeRun
			}
			continue
		case !strings.HasPrefix(args[index], "-"):
			if mode == modeNotAgent {
				return modeNotAgent, "" // This is another subcommand, such as the supervisor.
			}
			continue
		case name == FallbackFlag:
			mode = modeFallback
			continue
		case !hasValue && index+1 < len(args):
			index++
			value = args[index]
		}
		switch name {
		case "protocol":
			mode = modePlugin
		case "state-dir":
			stateDir = value
		}
	}
	return mode, stateDir
}

// findAgents returns the IDs of the other processes that run an agent on stateDir in one of modes.
func findAgents(stateDir string, modes ...agentMode) []int {
	if len(modes) == 0 {
		return nil
	}
	var pids []int
	for pid, argv := range listProcesses(isAgentExecutable) {
		mode, otherDir := parseAgentArgs(argv[1:])
		if pid == os.Getpid() || !slices.Contains(modes, mode) {
			continue
		}
		if otherDir == "" {
			otherDir = cfg.DefaultStateDir()
		}
		if isSameDir(resolveProcessPath(pid, otherDir), stateDir) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// isAgentExecutable reports whether path has the base name of core_plugin, or of this process. It accepts any suffix, which an
// upgrade on Windows appends.
func isAgentExecutable(path string) bool {
	name := strings.ToLower(filepath.Base(path))
	return strings.HasPrefix(name, "core_plugin") || strings.HasPrefix(name, strings.ToLower(filepath.Base(os.Args[0])))
}

func isSameDir(first, second string) bool {
	firstInfo, firstErr := os.Stat(first)
	secondInfo, secondErr := os.Stat(second)
	if firstErr != nil || secondErr != nil {
		return filepath.Clean(first) == filepath.Clean(second)
	}
	return os.SameFile(firstInfo, secondInfo)
}

// terminateAgents terminates every agent on the state directory. One that has outlived its parent would keep the lock.
func (in Installation) terminateAgents(ctx context.Context) error {
	if isOfflineRoot() {
		return nil
	}
	return terminateProcesses(ctx, findAgents(in.Flags.EffectiveStateDir(), modePlugin, modeFallback, modeRun))
}

func terminateProcesses(ctx context.Context, pids []int) error {
	for _, pid := range pids {
		if err := terminateProcess(ctx, pid); err != nil {
			return fmt.Errorf("terminate the agent with process ID %d: %w", pid, err)
		}
	}
	return nil
}
