package metadata

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	gce "cloud.google.com/go/compute/metadata"
)

// Identity identifies a VM.
type Identity struct {
	InstanceID, Name string
	// Zone is the short name, such as "us-central1-a". Project is the project's ID.
	Zone, Project string
}

// GetProject returns the ID of the VM's project.
func (c *Client) GetProject(ctx context.Context) (string, error) {
	identity, err := c.GetIdentity(ctx)
	return identity.Project, err
}

// GetIdentity returns the VM's identity. The first complete result is cached.
func (c *Client) GetIdentity(ctx context.Context) (Identity, error) {
	if id := c.identity.Load(); id != nil {
		return *id, nil
	}
	var id Identity
	for key, field := range map[string]*string{
		"instance/id": &id.InstanceID, "instance/name": &id.Name, "instance/zone": &id.Zone, "project/project-id": &id.Project,
	} {
		value, err := c.getValue(ctx, key)
		if err != nil {
			return Identity{}, err
		}
		if value == "" || value == "null" || strings.ContainsAny(value, "<{ \n") {
			return Identity{}, fmt.Errorf("read metadata %s: the response is not a valid identifier", key)
		}
		*field = path.Base(value)
	}
	c.identity.Store(&id)
	return id, nil
}

// Disk is an attached disk.
type Disk struct {
	DeviceName string `json:"deviceName"`
	// Mode is "READ_WRITE" or "READ_ONLY".
	Mode string `json:"mode"`
}

// IsReadOnly reports whether the disk is attached read-only.
func (d Disk) IsReadOnly() bool { return d.Mode == "READ_ONLY" }

// ListDisks returns the currently attached disks.
func (c *Client) ListDisks(ctx context.Context) ([]Disk, error) {
	var disks []Disk
	err := c.getJSON(ctx, "instance/disks/?recursive=true", &disks)
	return disks, err
}

// getValue reads key through Google's library, which retries transient errors.
func (c *Client) getValue(ctx context.Context, key string) (string, error) {
	if !c.IsAvailable() {
		return "", ErrNoServer
	}
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	value, err := c.googleClient.GetWithContext(ctx, key)
	if apiErr, ok := errors.AsType[*gce.Error](err); ok {
		err = statusError(apiErr.Code)
	} else if _, ok := errors.AsType[gce.NotDefinedError](err); ok && strings.HasPrefix(key, accountPath) {
		return "", ErrNoServiceAccount
	}
	if err != nil {
		return "", fmt.Errorf("read metadata %s: %w", key, err)
	}
	return strings.TrimSpace(value), nil
}

func (c *Client) getJSON(ctx context.Context, key string, target any) error {
	value, err := c.getValue(ctx, key)
	if err == nil && (value == "null" || json.Unmarshal([]byte(value), target) != nil) {
		return fmt.Errorf("read metadata %s: the response is not the expected JSON", key)
	}
	return err
}
