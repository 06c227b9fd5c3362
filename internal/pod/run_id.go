package pod

import (
	"strconv"
	"strings"
)

// RunID identifies one launch of a pod: a set of containers with their network, writable layers and emptyDirs. A
// container restart stays within the run. An update, a rollback, a boot and an explicit restart each start a new run.
type RunID struct {
	Pod Name `json:"pod"`
	// RunNumber starts at 1.
	RunNumber int `json:"seq"`
}

// String returns "POD.NUMBER", which is unique on the VM and safe as a file name.
func (r RunID) String() string { return string(r.Pod) + "." + strconv.Itoa(r.RunNumber) }

// ParseRunID is the inverse of String. It returns false for any text that String cannot produce.
func ParseRunID(text string) (RunID, bool) {
	nameText, numberText, _ := strings.CutLast(text, ".")
	name, nameErr := ParseName(nameText)
	number, numberErr := strconv.Atoi(numberText)
	runID := RunID{Pod: name, RunNumber: number}
	return runID, nameErr == nil && numberErr == nil && number > 0 && runID.String() == text
}
