package gce

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"unicode/utf8"

	"google.golang.org/api/compute/v1"

	"berth/internal/fleet"
	"berth/internal/metadata"
)

var keyPattern = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// metadataChange has the new value of each key that a write sets or deletes.
type metadataChange map[string]fleet.Value

// applyTo returns a copy of keys with the change.
func (c metadataChange) applyTo(keys map[string]string) map[string]string {
	changed := map[string]string{}
	maps.Copy(changed, keys)
	for key, value := range c {
		delete(changed, key)
		if value.IsSet {
			changed[key] = value.Text
		}
	}
	return changed
}

// changeFunc computes a change from the present keys of a VM or a group.
type changeFunc func(keys map[string]string) (metadataChange, error)

func (b *instanceBackend) ApplyEdit(ctx context.Context, node string, edit fleet.Edit) error {
	return b.changeInstanceMetadata(ctx, b.vms[node], func(keys map[string]string) (metadataChange, error) {
		if current := (&fleet.Node{Keys: keys}).Value(edit.Key); current != edit.To && current != edit.From {
			return nil, fleet.ErrConflict
		}
		return edit.GetValues(), nil
	})
}

// changeInstanceMetadata reads the metadata of v, and writes the result of computeChange if that differs. The write has the
// fingerprint of the read, so it is repeated if another client has written in between.
func (c *Client) changeInstanceMetadata(ctx context.Context, v *vm, computeChange changeFunc) error {
	return retryOnConflict(ctx, func() (string, error) {
		instance, err := c.getInstance(ctx, v.zone, v.name)
		if hasStatusCode(err, http.StatusNotFound) {
			return "", fleet.ErrNodeNotFound
		}
		if err != nil {
			return "", err
		}
		keys := maps.Collect(iterateMetadata(instance.Metadata))
		change, err := computeChange(keys)
		changedKeys := change.applyTo(keys)
		if err != nil || maps.Equal(changedKeys, keys) {
			return "", err
		}
		body := &compute.Metadata{}
		if instance.Metadata != nil {
			body.Fingerprint = instance.Metadata.Fingerprint
		}
		for _, key := range slices.Sorted(maps.Keys(changedKeys)) {
			body.Items = append(body.Items, &compute.MetadataItems{Key: key, Value: new(changedKeys[key])})
		}
		return body.Fingerprint, c.runOperation(ctx, getZoneRegion(v.zone), c.api.Instances.SetMetadata(c.project, v.zone, v.name, body))
	})
}

// validateMetadata checks keys with change against Compute Engine's limits.
func validateMetadata(keys map[string]string, change metadataChange) error {
	for key, value := range change {
		switch {
		case !value.IsSet:
		case len(key) > metadata.MaxKeyBytes || !keyPattern.MatchString(key):
			return fmt.Errorf("metadata key %q: use 1 to %d letters, digits, '-' or '_'", key, metadata.MaxKeyBytes)
		case !utf8.ValidString(value.Text):
			return fmt.Errorf("metadata key %s: the value is not valid UTF-8", key)
		case len(value.Text) > metadata.MaxValueBytes:
			return fmt.Errorf("metadata key %s: size %d exceeds the metadata value limit of %d bytes", key, len(value.Text), metadata.MaxValueBytes)
		}
	}
	totalBytes := 0
	for key, value := range change.applyTo(keys) {
		totalBytes += len(key) + len(value)
	}
	if totalBytes >= metadata.MaxTotalBytes {
		return fmt.Errorf("total metadata size would be %d bytes, and must stay under %d", totalBytes, metadata.MaxTotalBytes)
	}
	return nil
}

func iterateMetadata(m *compute.Metadata) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		if m == nil {
			return
		}
		for _, item := range m.Items {
			value := ""
			if item.Value != nil {
				value = *item.Value
			}
			if !yield(item.Key, value) {
				return
			}
		}
	}
}

func findValue(m *compute.Metadata, key string) fleet.Value {
	for k, text := range iterateMetadata(m) {
		if k == key {
			return fleet.Value{Text: text, IsSet: true}
		}
	}
	return fleet.Value{}
}
