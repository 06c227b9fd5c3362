package usage

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/accounting"
	"berth/internal/state/layout"
)

var errNoCgroups = errors.New("the agent does not run as root, so the pods have no cgroups")

func readAttemptCounters(paths layout.Layout, attemptID string) (accounting.Counters, error) {
	group, err := supervisorapi.LoadAttemptCgroup(paths, attemptID)
	if err != nil {
		return accounting.Counters{}, err
	}
	counters, err := group.ReadCounters()
	switch {
	case err != nil && os.Geteuid() != 0:
		return counters, errNoCgroups
	case errors.Is(err, unix.ENODEV), errors.Is(err, fs.ErrNotExist) && !group.Exists():
		return counters, os.ErrProcessDone
	}
	return counters, err
}

func readProcessNetwork(pid int) (accounting.Transfer, error) { return accounting.ReadNetwork(pid) }
