package logs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"berth/internal/cli/cmdutil"
	"berth/internal/pod"
	"berth/internal/state/podlog"
)

// query selects the logs to print.
type query struct {
	cmdutil.RangeFlags
	logsDir string
	pod     pod.Name
	// container is empty to select all containers.
	container string
	// runNumber is 0 to select the current run.
	runNumber int
	previous  bool
	// skippedRuns lists the runs that already had logs when selectLogs ran and were not selected.
	skippedRuns []int
}

// selectedLog is a log to print.
type selectedLog struct {
	podlog.ID
	// attempt restricts the log to one process of the container. It is nil to select all attempts.
	attempt *int
}

// mismatchError indicates that a pod lacks the container or the earlier run that a query requests.
type mismatchError struct{ error }

// selectLogs returns the logs that match q. status has no run if the agent is down or does not have the pod.
func (q *query) selectLogs(status pod.Status) ([]selectedLog, error) {
	allLogs, err := podlog.ListLogs(q.logsDir, q.pod)
	if err != nil {
		return nil, err
	}
	if err := q.checkContainerExists(allLogs, status); err != nil {
		return nil, err
	}

	runNumbers := listRunNumbers(allLogs)
	selectedRun := status.RunNumber
	if q.runNumber != 0 {
		if !slices.Contains(runNumbers, q.runNumber) {
			return nil, fmt.Errorf("pod %s has no logs for run %d; available runs: %s", q.pod, q.runNumber, formatRunNumbers(runNumbers))
		}
		selectedRun = q.runNumber
	} else if selectedRun == 0 && len(runNumbers) > 0 {
		selectedRun = runNumbers[len(runNumbers)-1]
	}
	if q.previous {
		return q.selectPreviousLogs(allLogs, selectedRun)
	}
	q.skippedRuns = slices.DeleteFunc(runNumbers, func(runNumber int) bool { return runNumber == selectedRun })
	return q.filterByRun(allLogs, selectedRun), nil
}

// checkContainerExists returns an error if the pod has containers, in status or in allLogs, and q.container is not one.
func (q *query) checkContainerExists(allLogs []podlog.ID, status pod.Status) error {
	names := cmdutil.ListContainerNames(status)
	for _, id := range allLogs {
		names = append(names, id.Container)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if q.container != "" && len(names) > 0 && !slices.Contains(names, q.container) {
		return mismatchError{fmt.Errorf("pod %s has no container %q; it has %s", q.pod, q.container, strings.Join(names, ", "))}
	}
	return nil
}

// selectPreviousLogs implements --previous: the previous attempts in selectedRun or, if there are none, another run.
func (q *query) selectPreviousLogs(allLogs []podlog.ID, selectedRun int) ([]selectedLog, error) {
	previousAttempts, err := q.selectPreviousAttempts(q.filterByRun(allLogs, selectedRun))
	if err != nil || len(previousAttempts) > 0 {
		return previousAttempts, err
	}
	for _, runNumber := range slices.Backward(listRunNumbers(allLogs)) {
		// A revision that failed during an overlapping update has a higher run number than the current run.
		isCandidate := runNumber < selectedRun || (runNumber > selectedRun && q.runNumber == 0)
		if logs := q.filterByRun(allLogs, runNumber); isCandidate && len(logs) > 0 {
			return logs, nil
		}
	}
	return nil, mismatchError{fmt.Errorf("pod %s has not restarted and has no logs of an earlier run", q.pod)}
}

// selectPreviousAttempts returns the second newest attempt of each log that has more than one.
func (q *query) selectPreviousAttempts(logs []selectedLog) ([]selectedLog, error) {
	var previousAttempts []selectedLog
	for _, log := range logs {
		latestAttempt, err := podlog.ReadLatestAttempt(q.logsDir, log.ID)
		if err != nil {
			return nil, err
		}
		if latestAttempt > 0 {
			previousAttempts = append(previousAttempts, selectedLog{ID: log.ID, attempt: new(latestAttempt - 1)})
		}
	}
	return previousAttempts, nil
}

func (q *query) matchesContainer(id podlog.ID) bool {
	return q.container == "" || id.Container == q.container
}

// followsRun reports whether --follow includes a newly created log of the given run.
func (q *query) followsRun(runNumber int) bool {
	return runNumber == q.runNumber || (q.runNumber == 0 && !slices.Contains(q.skippedRuns, runNumber))
}

func (q *query) filterByRun(allLogs []podlog.ID, runNumber int) []selectedLog {
	var logs []selectedLog
	for _, id := range allLogs {
		if id.Run.RunNumber == runNumber && q.matchesContainer(id) {
			logs = append(logs, selectedLog{ID: id})
		}
	}
	return logs
}

// listRunNumbers returns the distinct run numbers of allLogs, which must be sorted by run.
func listRunNumbers(allLogs []podlog.ID) []int {
	var runNumbers []int
	for _, id := range allLogs {
		runNumbers = append(runNumbers, id.Run.RunNumber)
	}
	return slices.Compact(runNumbers)
}

func formatRunNumbers(runNumbers []int) string {
	if len(runNumbers) == 0 {
		return "none"
	}
	texts := make([]string, len(runNumbers))
	for i, runNumber := range runNumbers {
		texts[i] = strconv.Itoa(runNumber)
	}
	return strings.Join(texts, ", ")
}
