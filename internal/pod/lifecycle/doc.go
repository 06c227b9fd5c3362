// Package lifecycle is the state machine of a pod. ComputePlan maps the stored Record, the desired state (Intent) and
// the observed state (Observation) to a new Record and a set of idempotent effects. BuildStatus derives the status that
// users see. The package performs no I/O and reads no clock.
//
// phase.go has the states and their transition tables, and codec.go has the stored format.
// docs/design/state-machine.md describes both.
package lifecycle
