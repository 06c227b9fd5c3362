// Package supervisorapi defines the protocol between the agent and the supervisor, and the state that the supervisor
// stores for each run.
//
// Both cross a live upgrade: a new agent talks to an old supervisor, and a new supervisor reads the files of an old one.
// JSON keys and enum values therefore never change, even where they differ from the Go names, and the zero value of a
// new field must keep the old meaning. The same applies to the embedded types from the packages pod and process. The
// files in testdata pin the format. See docs/design/supervisor.md.
package supervisorapi
