package driver

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/userns"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
)

// clampOOMScore raises the score of processSpec to the lowest that the runtime may set, because a denied score fails the
// runtime. Without CAP_SYS_RESOURCE in the initial user namespace, that is the score which the runtime inherits.
func clampOOMScore(processSpec *specs.Process) {
	hasCapability, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
	if processSpec.OOMScoreAdj == nil || hasCapability == 1 && !userns.RunningInUserNS() {
		return
	}
	ownScore, _ := fsutil.ReadJSON[int]("/proc/self/oom_score_adj") // 0 is the kernel's default
	processSpec.OOMScoreAdj = new(max(*processSpec.OOMScoreAdj, ownScore, 0))
}

// wrapCrunWithOOMScore returns a command that sets its own score to command.OOMScoreAdjust and then executes command, if that runs
// crun. In older versions of crun, such as Debian 12's, the process of an exec inherits the score and ignores its settings.
func wrapCrunWithOOMScore(command process.Command) process.Command {
	if command.OOMScoreAdjust != 0 && strings.HasPrefix(filepath.Base(command.Argv[0]), "crun") {
		const script = `echo "$0" 2>/dev/null >/proc/self/oom_score_adj; exec "$@"`
		command.Argv = slices.Concat([]string{"/bin/sh", "-c", script, strconv.Itoa(command.OOMScoreAdjust)}, command.Argv)
	}
	return command
}
