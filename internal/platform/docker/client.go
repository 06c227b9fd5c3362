package docker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"
)

// ErrNotFound means that the container does not exist.
var ErrNotFound = errors.New("no such container")

// Client calls the Docker Engine API. It uses unversioned paths, which every daemon version accepts.
type Client struct{ httpClient *http.Client }

// NewClient returns a Client that opens a new connection for each call.
func NewClient() Client {
	return Client{&http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", "/run/docker.sock")
		},
	}}}
}

// ListContainers returns the running and stopped containers whose names start with prefix.
func (c Client) ListContainers(ctx context.Context, prefix string) ([]Container, error) {
	body, err := c.doRequest(ctx, http.MethodGet, "json?all=1", nil)
	if err != nil {
		return nil, err
	}
	var summaries []struct {
		ID    string
		Names []string
	}
	if err := json.Unmarshal(body, &summaries); err != nil {
		return nil, fmt.Errorf("decode Docker container list: %w", err)
	}
	var found []Container
	for _, summary := range summaries {
		if !slices.ContainsFunc(summary.Names, func(name string) bool { return strings.HasPrefix(name, "/"+prefix) }) {
			continue
		}
		var container Container
		body, err := c.doRequest(ctx, http.MethodGet, summary.ID+"/json", nil)
		if errors.Is(err, ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(body, &container); err != nil {
			return nil, fmt.Errorf("inspect Docker container %s: %w", summary.ID, err)
		}
		found = append(found, container)
	}
	return found, nil
}

// SetRestartPolicy updates the restart policy of a container, without starting or stopping it.
func (c Client) SetRestartPolicy(ctx context.Context, id string, policy RestartPolicy) error {
	body, err := json.Marshal(HostConfig{policy})
	if err == nil {
		_, err = c.doRequest(ctx, http.MethodPost, id+"/update", body)
	}
	return err
}

// StopContainer stops a container and waits for it to exit. The daemon kills it after gracePeriod.
func (c Client) StopContainer(ctx context.Context, id string, gracePeriod time.Duration) error {
	_, err := c.doRequest(ctx, http.MethodPost, fmt.Sprintf("%s/stop?t=%.0f", id, gracePeriod.Seconds()), nil)
	return err
}

// StartContainer starts a container. It is a no-op if the container is running.
func (c Client) StartContainer(ctx context.Context, id string) error {
	_, err := c.doRequest(ctx, http.MethodPost, id+"/start", nil)
	return err
}

func (c Client) doRequest(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://docker/containers/"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.httpClient.Do(req)
	if err != nil {
		return nil, fmt.Errorf("call the Docker daemon: %w", err)
	}
	defer resp.Body.Close()
	responseBody, err := io.ReadAll(resp.Body)
	switch {
	case resp.StatusCode == http.StatusNotFound:
		return nil, ErrNotFound
	case resp.StatusCode >= http.StatusBadRequest:
		return nil, fmt.Errorf("the Docker daemon returned %s: %s", resp.Status, bytes.TrimSpace(responseBody))
	}
	return responseBody, err
}
