package packaging

import (
	"strings"
	"time"
)

// IndexName is the name of the file that lists a release's packages, in the format of sha256sum.
const IndexName = "SHA256SUMS"

// FormatObjectName returns the Cloud Storage object name of fileName in the release whose index has the SHA-256 indexSum.
func FormatObjectName(indexSum, fileName string) string { return "berth/" + indexSum + "/" + fileName }

// FormatPackageURL returns the value of berth-package for the release whose index has the SHA-256 indexSum.
func FormatPackageURL(bucket, indexSum string) string {
	return "gs://" + bucket + "/" + FormatObjectName(indexSum, IndexName) + "#sha256=" + indexSum
}

// StripPackageURL returns the value of berth-package as Status.Package has it: without whitespace, query and fragment.
func StripPackageURL(value string) string {
	if index := strings.IndexAny(value, "?#"); index >= 0 {
		value = value[:index]
	}
	return strings.Join(strings.Fields(value), "")
}

// StatusKey is the guest attribute, in the namespace "berth", to which the installer writes a Status.
const StatusKey = "install"

// State is the progress of the installer.
type State string

// The states. StateInstalled and StateFailed are final until the next boot.
const (
	StateInstalling State = "Installing"
	StateRetrying   State = "Retrying"
	StateInstalled  State = "Installed"
	StateFailed     State = "Failed"
)

// Status is the JSON value of the guest attribute StatusKey.
type Status struct {
	State   State  `json:"state"`
	Package string `json:"package"`
	// Message is the cause of StateRetrying or StateFailed.
	Message string    `json:"message"`
	Time    time.Time `json:"time"`
}
