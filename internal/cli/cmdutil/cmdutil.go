// Package cmdutil contains what the berth commands share: exit codes, argument validators, common flags, manifest
// loading and the connection to the local agent.
package cmdutil

// The IDs of the command groups in "berth help". A command selects its group with cobra.Command.GroupID.
const (
	GroupVM       = "vm"
	GroupManifest = "manifest"
	GroupFleet    = "fleet"
)
