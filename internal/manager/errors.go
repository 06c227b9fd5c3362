package manager

import "fmt"

type degradedError struct{ error }

func (e degradedError) Unwrap() error { return e.error }

// Degraded marks a setup error that the agent can run with. The module's metric records the failure, but RunBlocking
// continues with the next module, and neither it nor RunConcurrent returns the error.
func Degraded(err error) error {
	if err == nil {
		return nil
	}
	return degradedError{err}
}

// Errors holds the failures of one RunConcurrent. A nil *Errors holds none.
type Errors struct{ failures []moduleError }

// moduleError is the error of one module's setup function.
type moduleError struct {
	id  string
	err error
}

func (e moduleError) Error() string { return fmt.Sprintf("module %s: %v", e.id, e.err) }
func (e moduleError) Unwrap() error { return e.err }

// Each calls fn for every failure, in the order of registration.
func (e *Errors) Each(fn func(id string, err error)) {
	if e == nil {
		return
	}
	for _, failure := range e.failures {
		fn(failure.id, failure.err)
	}
}
