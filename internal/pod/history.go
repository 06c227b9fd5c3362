package pod

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// MaxHistoryEntries is the number of revisions that a pod's history holds.
const MaxHistoryEntries = 10

// HistoryEntry is one revision that a pod was given. Its JSON form is stored, and is the output of `berth history --json`.
type HistoryEntry struct {
	// Number starts at 1 and is never reused while the pod exists.
	Number int `json:"number"`
	// Time is the wall-clock time at which the revision was first deployed.
	Time time.Time `json:"time"`
	// ManifestHash is the SHA-256 of the manifest, and Key is the key that held it.
	ManifestHash Hash           `json:"revision"`
	Key          string         `json:"key"`
	Images       []HistoryImage `json:"images"`
	Result       HistoryResult  `json:"result"`
	// Reason and Cause explain a Result other than ResultProven and ResultSucceeded.
	Reason Reason `json:"reason,omitempty"`
	Cause  string `json:"cause,omitempty"`
	// Current is set on the entry of the deployed revision.
	Current bool `json:"current,omitempty"`
	RevisionOrigin
}

// HistoryImage is the image or artifact of one container of a revision.
type HistoryImage struct {
	Container string `json:"container"`
	Image     string `json:"image"`
	Digest    string `json:"digest"`
}

// HistoryResult is the outcome of a revision.
type HistoryResult string

// The results of a revision.
const (
	ResultProgressing HistoryResult = "Progressing"
	ResultProven      HistoryResult = "Proven"
	ResultSucceeded   HistoryResult = "Succeeded"
	ResultSuperseded  HistoryResult = "Superseded"
	ResultRolledBack  HistoryResult = "RolledBack"
	ResultFailed      HistoryResult = "Failed"
	// ResultScheduled is a CronJob's revision that has no finished run yet.
	ResultScheduled HistoryResult = "Scheduled"
)

// rollbackTargetSeparator separates the unique part of a rollback token from its target.
const rollbackTargetSeparator = ":to="

// FormatRollbackToken returns a rollback token for the history entry number, or for the previous good revision if number is 0.
func FormatRollbackToken(unique string, number int) string {
	if number == 0 {
		return unique
	}
	return unique + rollbackTargetSeparator + strconv.Itoa(number)
}

// ParseRollbackToken returns the history entry number that token names, or 0 for the previous good revision.
func ParseRollbackToken(token string) (number int, err error) {
	_, target, hasTarget := strings.CutLast(token, rollbackTargetSeparator)
	if !hasTarget {
		return 0, nil
	}
	if number, err = strconv.Atoi(strings.TrimSpace(target)); err != nil || number < 1 {
		return 0, fmt.Errorf("rollback token %q: the target must be a revision number from `berth history`", token)
	}
	return number, nil
}
