package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/localsock"
	"berth/internal/platform/retry"
)

const (
	// startTimeout is the longest wait for a starting or upgrading supervisor to listen.
	startTimeout = 5 * time.Second
	// initialStartTimeout is the wait after the first spawn. It doubles with each spawn, in case the machine is slow.
	initialStartTimeout = 250 * time.Millisecond
	maxSpawnCount       = 5

	// The dial interval stays short because it adds to the launch latency of the first pod.
	initialDialInterval = 500 * time.Microsecond
	maxDialInterval     = 2 * time.Millisecond
)

// ConnectIfRunning connects to the supervisor if one is listening. It does not start one. It leaves a supervisor that is silent
// for startTimeout to MaintainConnection.
func (c *Client) ConnectIfRunning(ctx context.Context) error {
	dialCtx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	err := c.dialSupervisor(dialCtx)
	switch {
	case errors.Is(err, localsock.ErrNoListener):
		return nil
	case err != nil && dialCtx.Err() != nil:
		c.unreachable.Store(true)
		return ctx.Err()
	}
	return err
}

// MaintainConnection keeps a supervisor of this build running and connected until ctx is done or a shutdown
// has ended. The supervisor keeps running after ctx is done. Requests get their responses only while MaintainConnection runs.
func (c *Client) MaintainConnection(ctx context.Context) error {
	defer c.disk.stopPolling()
	for ctx.Err() == nil {
		if conn := c.getConnection(); conn != nil {
			c.receiveMessages(ctx, conn)
		} else if c.isShuttingDown() {
			return nil
		} else if err := c.connectOrReplace(ctx); err != nil {
			return err
		}
	}
	return nil
}

// receiveMessages reads conn until it fails or ctx is done, and then disconnects the client.
func (c *Client) receiveMessages(ctx context.Context, conn *connection) {
	defer context.AfterFunc(ctx, conn.closeSocket)()
	for {
		message, err := conn.readMessage()
		if err != nil {
			break
		}
		// The cache is updated first, so a caller sees the effect of its request as soon as the request returns.
		c.applyMessage(message)
		conn.deliverResponses(message.Responses)
	}
	conn.closeSocket()
	c.setDisconnected()
	close(conn.closed)
}

// connectOrSpawn connects to the supervisor, and starts one if none is listening. A redundant spawn has no effect, because
// only one process gets the lock file.
func (c *Client) connectOrSpawn(ctx context.Context) error {
	err := c.dialSupervisor(ctx)
	timeouts := retry.NewBackoff(initialStartTimeout, startTimeout)
	for spawnCount := 0; err != nil && ctx.Err() == nil && spawnCount < maxSpawnCount; spawnCount++ {
		binaryPath, pathErr := os.Executable()
		if pathErr != nil {
			return pathErr
		}
		if err := os.MkdirAll(c.paths.SupervisorDir(), 0o700); err != nil {
			return err
		}
		spawnErr := spawnSupervisor(ctx, c.paths, supervisorapi.BuildCommandLine(binaryPath, c.paths, c.bootID))
		err = c.dialWithRetry(ctx, timeouts.Next())
		if err != nil {
			err = errors.Join(spawnErr, err)
		}
	}
	if err != nil {
		return fmt.Errorf("start the supervisor: %w", err)
	}
	return nil
}

// dialWithRetry calls dialSupervisor until it succeeds, timeout elapses or ctx is done. It returns the last error.
func (c *Client) dialWithRetry(ctx context.Context, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	backoff := retry.NewBackoff(initialDialInterval, maxDialInterval)
	for {
		err := c.dialSupervisor(ctx)
		if err == nil || time.Now().After(deadline) || !backoff.Sleep(ctx) {
			return err
		}
	}
}

// dialSupervisor connects to a listening supervisor. If that has another build ID, it is upgraded first.
func (c *Client) dialSupervisor(ctx context.Context) error {
	socket, err := localsock.Dial(ctx, c.paths.SupervisorDir(), supervisorapi.SocketName)
	if err != nil {
		return err
	}
	conn := newConnection(socket, c.notifyAllPods, c.replaceSupervisor)
	defer context.AfterFunc(ctx, conn.closeSocket)()
	firstMessage, err := conn.readMessage()
	if err != nil {
		return errors.Join(err, socket.Close())
	}
	if firstMessage.BuildID == supervisorapi.GetBuildID() || c.upgradeRequested || firstMessage.Shutdown != "" {
		c.setConnected(conn, firstMessage)
		return nil
	}

	c.upgradeRequested = true
	requestUpgrade(conn)
	if !supervisorapi.UpgradesInPlace {
		return c.connectOrSpawn(ctx)
	}
	return c.dialWithRetry(ctx, startTimeout)
}

// requestUpgrade asks the supervisor to replace itself with this binary, waits for the result, and closes conn. Success
// breaks the connection. A response means that the upgrade failed, and the client then uses the old supervisor.
func requestUpgrade(conn *connection) {
	defer conn.closeSocket()
	binaryPath, err := os.Executable()
	if err != nil || conn.writeRequest(supervisorapi.Request{Method: supervisorapi.MethodUpgrade, BinaryPath: binaryPath}) != nil {
		return
	}
	for {
		message, err := conn.readMessage()
		if err != nil || len(message.Responses) > 0 {
			return
		}
	}
}
