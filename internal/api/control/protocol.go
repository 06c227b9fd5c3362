package control

import (
	"berth/internal/api/usageapi"
	"berth/internal/platform/process"
	"berth/internal/pod"
)

// method identifies the operation of a request.
type method string

const (
	methodReport            method = "report"
	methodWatch             method = "watch"
	methodStop              method = "stop"
	methodStart             method = "start"
	methodRestart           method = "restart"
	methodRetry             method = "retry"
	methodWaitForUpdate     method = "waitForUpdate"
	methodHistory           method = "history"
	methodManifest          method = "manifest"
	methodRollback          method = "rollback"
	methodWaitForRollback   method = "waitForRollback"
	methodWait              method = "wait"
	methodFlush             method = "flush"
	methodPrune             method = "prune"
	methodPull              method = "pull"
	methodExec              method = "exec"
	methodWaitForSupervisor method = "waitForSupervisor"
)

// maxRequestBytes exceeds the JSON encoding of the longest command line that Linux accepts.
const maxRequestBytes = 16 << 20

type request struct {
	Method  method         `json:"verb"`
	Pod     pod.Name       `json:"pod,omitempty"`
	Prune   PruneRequest   `json:"prune,omitzero"`
	Exec    ExecRequest    `json:"exec,omitzero"`
	Pull    PullRequest    `json:"pull,omitzero"`
	Session SessionRequest `json:"session,omitzero"`
	// Number is that of a history entry or a run.
	Number     int      `json:"number,omitempty"`
	RevisionID pod.Hash `json:"revisionID,omitempty"`
}

// getPodName returns the pod that the request refers to, and whether the method requires one.
func (r request) getPodName() (name pod.Name, required bool) {
	switch r.Method {
	case methodReport, methodWatch, methodWaitForSupervisor, methodPull:
		return "", false
	case methodSampleUsage, methodMeasureDisk:
		return r.Pod, false
	case methodPrune:
		return r.Prune.Pod, false
	case methodExec, methodExecWithOverrides:
		return r.Exec.Pod, true
	default:
		return r.Pod, true
	}
}

// validatePodName rejects an invalid pod name, because the Backend uses pod names as file names.
func (r request) validatePodName() error {
	name, required := r.getPodName()
	if name == "" && !required {
		return nil
	}
	_, err := pod.ParseName(string(name))
	return err
}

type response struct {
	Error    *Error             `json:"failure,omitempty"`
	Report   pod.Report         `json:"report,omitzero"`
	ExitCode int                `json:"exitCode,omitempty"`
	Pruned   PruneResult        `json:"pruned,omitzero"`
	Command  process.Command    `json:"command,omitzero"`
	Retry    RetryResult        `json:"retry,omitzero"`
	History  []pod.HistoryEntry `json:"history,omitempty"`
	Rollback RollbackResult     `json:"rollback,omitzero"`
	Digests  []string           `json:"digests,omitempty"`
	JobRun   pod.JobRun         `json:"jobRun,omitzero"`
	Session  Session            `json:"session,omitzero"`
	// Sample and Disk are the results of UsageBackend.
	Sample usageapi.Sample     `json:"sample,omitzero"`
	Disk   usageapi.DiskReport `json:"disk,omitzero"`
	// Manifest is not a string, because JSON would replace invalid UTF-8 in it.
	Manifest []byte `json:"manifest,omitempty"`
}
