//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
)

// column identifies a column of the results table.
type column string

const (
	berthColumn      column = "berth"
	dockerColumn     column = "docker"
	podmanColumn     column = "podman"
	containerdColumn column = "containerd"
	// rangesColumn is containerd with parallel ranges. It is measured only against the remote registry.
	rangesColumn column = "containerd-ranges"
	// baselineColumn holds the reference measurement of a row that is not compared with a peer.
	baselineColumn column = "baseline"
)

// peerColumns is in the order of the table.
var peerColumns = []column{dockerColumn, podmanColumn, containerdColumn, rangesColumn}

var columnTitles = map[column]string{
	berthColumn: "Berth", dockerColumn: "Docker", podmanColumn: "Podman",
	containerdColumn: "containerd", rangesColumn: "containerd with ranges",
}

func (c column) isPeer() bool { return slices.Contains(peerColumns, c) }

// omitColumns returns the selected columns except those of omitted.
func (f *fixture) omitColumns(omitted ...column) []column {
	return slices.DeleteFunc(slices.Clone(f.columns), func(c column) bool { return slices.Contains(omitted, c) })
}

// engine runs containers.
type engine interface {
	// startWorkloads starts the workloads concurrently. It may return before they are running.
	startWorkloads(...workload) error
	// replaceWorkload stops a workload and starts next, which has the same name and port.
	replaceWorkload(next workload) error
	// removeWorkloads removes all workloads and waits for the removal. It keeps their images.
	removeWorkloads() error
	// executableNames returns the base names of the executables of the engine's own processes.
	executableNames() []string
	dataDir() string
	Close() error
}

// workload is a container that serves HTTP on a host port.
type workload struct {
	name, image string
	// sha256 is set for an artifact. The field image then holds its URL.
	sha256 string
	// command overrides the image's command unless it is empty.
	command []string
	// body is the expected prefix of the response body.
	body       string
	port       int
	ownNetwork bool
}

// newWorkload returns a workload with a unique name on the host network.
func (f *fixture) newWorkload(source image) workload {
	n := f.nextID()
	w := workload{name: fmt.Sprint("w", n), image: source.ref, port: 80}
	if source.nginx {
		return w
	}
	w.port = 10000 + n%20000
	return w.withBody("first")
}

func (f *fixture) newWorkloads(source image, count int) (all []workload) {
	for range count {
		all = append(all, f.newWorkload(source))
	}
	return all
}

func (w workload) withBody(body string) workload {
	w.body = body
	w.command = []string{"/app", fmt.Sprint("-listen=:", w.port), "-body=" + body}
	return w
}

// newEngine starts an engine in a new directory and runs one container of the helper image, so that no sample includes
// one-time initialization.
func (f *fixture) newEngine(col column) (e engine, err error) {
	dir, err := f.newDir()
	if err != nil {
		return nil, err
	}
	switch col {
	case dockerColumn:
		e, err = startDocker(f, dir)
	case podmanColumn:
		e, err = startPodman(f, dir)
	case containerdColumn:
		e, err = startContainerd(f, dir, "")
	case rangesColumn:
		e, err = startContainerd(f, dir, parallelRangesConfig)
	default:
		e, err = startBerth(f, dir)
	}
	if err != nil {
		return nil, err
	}
	_, err = f.timeLaunch(e, f.newWorkload(f.helper))
	if err == nil {
		err = e.removeWorkloads()
	}
	if a, ok := e.(*berthEngine); ok && err == nil {
		err = a.waitForImageSync()
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// timeLaunch starts workloads on e and returns the milliseconds until all of them have responded.
func (f *fixture) timeLaunch(e engine, workloads ...workload) (float64, error) {
	if err := f.flushWrites(); err != nil {
		return 0, err
	}
	elapsed, err := timeUntilServing(func() error { return e.startWorkloads(workloads...) }, workloads...)
	if a, ok := e.(*berthEngine); ok && err != nil {
		status, statusErr := a.runCLI("status")
		err = errors.Join(fmt.Errorf("%w\n%s", err, status), statusErr)
	}
	return elapsed, err
}
