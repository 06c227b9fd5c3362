package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

const (
	// minWatchInterval is the minimum time between two reports to one client. It bounds the agent's cost per watch.
	minWatchInterval = 50 * time.Millisecond
	// acceptRetryDelay is the delay after a failed accept(2), such as EMFILE.
	acceptRetryDelay = 100 * time.Millisecond
)

// Serve handles requests until ctx is done. It then closes listener, waits for the active calls, and returns nil.
func Serve(ctx context.Context, listener net.Listener, backend Backend) error {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	handlers.Go(func() {
		<-ctx.Done()
		listener.Close()
	})
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			handlers.Go(func() { serveConnection(ctx, conn, backend) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			syncutil.Sleep(ctx, acceptRetryDelay)
		}
	}
}

func serveConnection(ctx context.Context, conn net.Conn, backend Backend) {
	var disconnectWatcher sync.WaitGroup
	defer disconnectWatcher.Wait()
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })

	req, err := readRequest(conn)
	disconnectWatcher.Go(func() {
		_, _ = io.Copy(io.Discard, conn)
		cancel()
	})
	encoder := json.NewEncoder(conn)
	var resp response
	if err == nil {
		resp, err = dispatchRequest(ctx, req, backend, encoder)
	}
	if ctx.Err() != nil || errors.Is(err, context.Canceled) {
		return
	}
	if err != nil {
		name, _ := req.getPodName()
		resp.Error = encodeError(err, name)
	}
	_ = encoder.Encode(resp) // A write fails only if the client has disconnected.
}

func readRequest(conn io.Reader) (request, error) {
	var req request
	if err := json.NewDecoder(io.LimitReader(conn, maxRequestBytes)).Decode(&req); err != nil {
		return request{}, &Error{Code: CodeInvalidRequest, Message: "decode request: " + err.Error()}
	}
	if err := req.validatePodName(); err != nil {
		return request{}, &Error{Code: CodeInvalidRequest, Message: err.Error()}
	}
	return req, nil
}

// dispatchRequest calls the method of backend that req selects. Only a watch writes to encoder.
func dispatchRequest(ctx context.Context, req request, backend Backend, encoder *json.Encoder) (resp response, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &Error{Code: CodeInternal, Message: fmt.Sprintf("%s: the agent panicked: %v", req.Method, value)}
		}
	}()
	switch req.Method {
	case methodReport:
		resp.Report = backend.Report()
	case methodWatch:
		err = streamReports(ctx, backend, encoder)
	case methodStop:
		err = backend.Stop(ctx, req.Pod)
	case methodStart:
		err = backend.Start(ctx, req.Pod)
	case methodRestart:
		err = backend.Restart(ctx, req.Pod)
	case methodRetry:
		resp.Retry, err = backend.Retry(ctx, req.Pod)
	case methodWaitForUpdate:
		err = backend.WaitForUpdate(ctx, req.Pod)
	case methodHistory:
		resp.History, err = backend.ListHistory(req.Pod)
	case methodManifest:
		var text string
		text, err = backend.ReadManifest(req.Pod, req.Number)
		resp.Manifest = []byte(text)
	case methodRollback:
		resp.Rollback, err = backend.Rollback(ctx, req.Pod, req.Number)
	case methodWaitForRollback:
		err = backend.WaitForRollback(ctx, req.Pod, req.RevisionID)
	case methodWait:
		resp.ExitCode, err = waitForCompletion(ctx, backend, req.Pod)
	case methodRunJob:
		resp.JobRun, err = backend.RunJob(ctx, req.Pod)
	case methodWaitForJobRun:
		resp.JobRun, err = backend.WaitForJobRun(ctx, req.Pod, req.Number)
	case methodFlush:
		err = backend.Flush(ctx, req.Pod)
	case methodPrune:
		resp.Pruned, err = backend.Prune(ctx, req.Prune)
	case methodSampleUsage:
		resp.Sample, err = backend.SampleUsage(ctx, req.Pod)
	case methodMeasureDisk:
		resp.Disk, err = backend.MeasureDisk(ctx, req.Pod)
	case methodPull:
		resp.Digests, err = backend.Pull(ctx, req.Pull)
	case methodOpenSession:
		resp.Session, err = backend.OpenSession(ctx, req.Pod, req.Session)
	case methodExec, methodExecWithOverrides:
		resp.Command, err = backend.Exec(ctx, req.Exec)
	case methodWaitForSupervisor:
		err = backend.WaitForSupervisor(ctx)
	default:
		err = &Error{Code: CodeUnknownMethod, Message: fmt.Sprintf("unknown method %q; the agent may be older than this command", req.Method)}
	}
	return resp, err
}

func streamReports(ctx context.Context, backend Backend, encoder *json.Encoder) error {
	for {
		changed := backend.Changed()
		if err := encoder.Encode(response{Report: backend.Report()}); err != nil {
			return err
		}
		syncutil.Sleep(ctx, minWatchInterval)
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// waitForCompletion calls backend.Wait, and repeats the call at each status change while the pod does not exist.
func waitForCompletion(ctx context.Context, backend Backend, name pod.Name) (int, error) {
	for {
		changed := backend.Changed()
		if exitCode, err := backend.Wait(ctx, name); !errors.Is(err, pod.ErrNotFound) {
			return exitCode, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}
