//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"berth/test/testutil/vm"
)

// pollTimeout limits every call to pollUntil.
const pollTimeout = 2 * time.Minute

func millisSince(t time.Time) float64 { return time.Since(t).Seconds() * 1000 }

// pollUntil calls predicate until it returns true. The interval is the greater of 0.2 ms and 0.5% of the elapsed time,
// which bounds both the measurement error and the CPU cost of polling.
func pollUntil(ctx context.Context, description string, predicate func() bool) error {
	for startTime := time.Now(); !predicate(); {
		elapsed := time.Since(startTime)
		if elapsed > pollTimeout || ctx.Err() != nil {
			return fmt.Errorf("wait for %s: timed out or canceled after %v", description, elapsed)
		}
		// time.Sleep would round this up to a millisecond.
		interval := unix.NsecToTimespec(int64(max(200*time.Microsecond, elapsed/200)))
		_ = unix.Nanosleep(&interval, nil) // EINTR only shortens the interval
	}
	return nil
}

// httpGet requests path from a loopback port over a new connection. It returns an error unless the status is 200.
func httpGet(port int, path string) (string, error) {
	conn, err := net.DialTimeout("tcp", fmt.Sprint("127.0.0.1:", port), time.Second)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second)) // fails only on a closed connection
	if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", path); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	head, body, _ := strings.Cut(string(reply), "\r\n\r\n")
	if err == nil && !strings.HasPrefix(head[min(len("HTTP/1.0"), len(head)):], " 200 ") {
		err = fmt.Errorf("GET %s on port %d: expected status 200, got %q", path, port, head)
	}
	return body, err
}

// hasProcess reports whether the workload's server has been executed.
func (w workload) hasProcess() bool {
	return slices.ContainsFunc(vm.FindProcesses(strings.Join(w.command, " ")), func(pid int) bool {
		name, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/comm")) // empty if the process has exited
		return string(name) == "app\n"
	})
}

func (w workload) isServing() bool {
	// While the pod network is incomplete, a request loses an ARP query or a SYN. The 1 s retransmission would distort the sample.
	if w.ownNetwork && !w.hasProcess() {
		return false
	}
	body, err := httpGet(w.port, "/")
	return err == nil && strings.HasPrefix(body, w.body)
}

// requestExit makes the workload's server exit with code 1, and returns when the connection closes.
func (w workload) requestExit() error {
	_, err := httpGet(w.port, "/exit/1")
	if opErr, ok := errors.AsType[*net.OpError](err); ok && (opErr.Op == "dial" || opErr.Timeout()) {
		return err
	}
	return nil
}

// runAndWatch runs action and watch concurrently, because a docker or podman command can exit long after its container responds.
func runAndWatch(action func() error, watch func(context.Context) error) error {
	group, ctx := errgroup.WithContext(context.Background())
	group.Go(action)
	group.Go(func() error { return watch(ctx) })
	return group.Wait()
}

// timeUntilServing returns the milliseconds from the start of action until every workload has responded.
func timeUntilServing(action func() error, workloads ...workload) (millis float64, err error) {
	for _, w := range workloads {
		if w.isServing() {
			return 0, fmt.Errorf("port %d responds before the measurement has started", w.port)
		}
	}
	startTime := time.Now()
	err = runAndWatch(action, func(ctx context.Context) error {
		defer func() { millis = millisSince(startTime) }()
		return pollUntil(ctx, "an HTTP response", func() bool {
			for len(workloads) > 0 && workloads[0].isServing() {
				workloads = workloads[1:]
			}
			return len(workloads) == 0
		})
	})
	return millis, err
}
