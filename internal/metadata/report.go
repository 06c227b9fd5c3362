package metadata

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"

	"berth/internal/pod"
)

// fingerprint summarizes the parts of a report whose change requires a write. It excludes the time and module counters.
type fingerprint struct {
	stateHash       [sha256.Size]byte
	downloadedBytes int64
}

func computeFingerprint(report pod.Report) fingerprint {
	var f fingerprint
	state := pod.Report{BootID: report.BootID, Version: report.Version}
	for _, p := range report.Pods {
		if p.Pull != nil {
			f.downloadedBytes += p.Pull.DownloadedBytes
			p.Pull = nil
		}
		state.Pods = append(state.Pods, p)
	}
	for _, m := range report.Modules {
		state.Modules = append(state.Modules, pod.ModuleStatus{ID: m.ID, Status: m.Status, Error: m.Error})
	}
	f.stateHash = sha256.Sum256(encodeJSON(state))
	return f
}

func encodeJSON[T pod.Report | minimalReport](doc T) []byte {
	data, _ := json.Marshal(doc) // fails only for a year after 9999 or a NaN duration
	return data
}

// encodeWithinLimit encodes report in at most maxBytes. The pods' update results are the last data that it drops.
func encodeWithinLimit(report pod.Report, maxBytes int) []byte {
	report = TruncateReport(report, maxBytes)
	if data := encodeJSON(report); len(data) <= maxBytes {
		return data
	}
	return encodeMinimalReport(report, maxBytes)
}

// TruncateReport reduces detail in stages until the JSON of report fits in maxBytes or the lowest level is reached. It keeps
// every pod and module, and does not modify its argument.
func TruncateReport(report pod.Report, maxBytes int) pod.Report {
	for _, level := range []detailLevel{
		{maxTextBytes: 4096, maxWarnings: 10, keepContainers: true},
		{maxTextBytes: 1024, maxWarnings: 1, keepContainers: true},
		{maxTextBytes: 1024},
		{maxTextBytes: 256},
		{maxTextBytes: 64},
	} {
		if len(encodeJSON(report)) <= maxBytes {
			break
		}
		report = level.truncateReport(report)
	}
	return report
}

// detailLevel limits the bytes of each message and the warnings of each pod, and selects whether containers, secret
// versions and the update strategy are reported.
type detailLevel struct {
	maxTextBytes, maxWarnings int
	keepContainers            bool
}

func (d detailLevel) truncateReport(report pod.Report) pod.Report {
	report.Pods = slices.Clone(report.Pods)
	report.Modules = slices.Clone(report.Modules)
	for i := range report.Pods {
		p := &report.Pods[i]
		p.Message = d.truncateText(p.Message)
		p.RestartError = d.truncateText(p.RestartError)
		p.RollbackError = d.truncateText(p.RollbackError)
		p.Warnings = slices.Clone(p.Warnings[:min(len(p.Warnings), d.maxWarnings)])
		for j, warning := range p.Warnings {
			p.Warnings[j] = d.truncateText(warning)
		}
		p.Schedule = d.truncateSchedule(p.Schedule)
		if !d.keepContainers {
			p.Containers = []pod.ContainerStatus{}
			p.SecretVersions = nil
			p.Strategy = nil
		}
	}
	for i := range report.Modules {
		m := &report.Modules[i]
		m.Error = d.truncateText(m.Error)
		m.LastError = d.truncateText(m.LastError)
	}
	return report
}

// truncateSchedule returns a copy of schedule, which may be nil, whose only run is the last result.
func (d detailLevel) truncateSchedule(schedule *pod.ScheduleStatus) *pod.ScheduleStatus {
	if schedule == nil {
		return nil
	}
	truncated := *schedule
	truncated.Runs = nil
	if last, found := schedule.FindLastResult(); found {
		last.Message = d.truncateText(last.Message)
		truncated.Runs = []pod.JobRun{last}
	}
	return &truncated
}

// truncateText removes the middle of s, because an error message starts with the operation and ends with the cause.
func (d detailLevel) truncateText(s string) string {
	if len(s) <= d.maxTextBytes {
		return s
	}
	return strings.ToValidUTF8(s[:d.maxTextBytes/2]+"…"+s[len(s)-d.maxTextBytes/2:], "")
}

// minimalReport is a report whose Pods field shadows that of pod.Report with only the fields that a rollout needs.
type minimalReport struct {
	pod.Report
	Pods    []minimalStatus `json:"pods"`
	Omitted int             `json:"omitted,omitempty"`
}

type minimalStatus struct {
	Name         pod.Name        `json:"name"`
	Phase        pod.Phase       `json:"phase"`
	Ready        bool            `json:"ready"`
	Update       pod.UpdateState `json:"update"`
	IntentHash   pod.Hash        `json:"intent"`
	Source       pod.Source      `json:"source,omitempty"`
	Application  pod.Name        `json:"application,omitempty"`
	RestartToken string          `json:"restart,omitempty"`
	RestartError string          `json:"restartError,omitempty"`

	RevisionNumber int        `json:"number,omitempty"`
	Reason         pod.Reason `json:"reason,omitempty"`
	RetryToken     string     `json:"retry,omitempty"`
	RollbackToken  string     `json:"rollback,omitempty"`
	RollbackError  string     `json:"rollbackError,omitempty"`
}

// encodeMinimalReport encodes report as a minimalReport. If that exceeds maxBytes, which takes more than about 1,000 pods,
// it omits pods, starting with those whose update is Current.
func encodeMinimalReport(report pod.Report, maxBytes int) []byte {
	doc := minimalReport{Report: report}
	for _, p := range report.Pods {
		doc.Pods = append(doc.Pods, minimalStatus{
			Name: p.Name, Phase: p.Phase, Ready: p.Ready, Update: p.Update, IntentHash: p.IntentHash,
			Source: p.Source, Application: p.Application, RestartToken: p.RestartToken, RestartError: p.RestartError,
			RevisionNumber: p.RevisionNumber, Reason: p.Reason,
			RetryToken: p.RetryToken, RollbackToken: p.RollbackToken, RollbackError: p.RollbackError,
		})
	}
	rank := map[pod.UpdateState]int{pod.UpdateCurrent: 1}
	slices.SortStableFunc(doc.Pods, func(a, b minimalStatus) int { return cmp.Compare(rank[a.Update], rank[b.Update]) })
	for {
		data := encodeJSON(doc)
		if len(data) <= maxBytes || len(doc.Pods) == 0 {
			return data
		}
		doc.Pods = doc.Pods[:len(doc.Pods)*maxBytes/len(data)]
		doc.Omitted = len(report.Pods) - len(doc.Pods)
	}
}
