package node

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/pod"
)

// A UUID pod is p2's mechanism for running one manifest ID several times on a node. Its intent and reality keys contain
// only an index document that refers to pods/UUID, and it has a status document instead of a health key.

// isUUIDIndex reports whether value is the index document of the UUID pod name.
func isUUIDIndex(name pod.Name, value []byte) bool {
	var index struct {
		PodKey pod.Name `json:"pod_key"`
	}
	return consulkv.IsUUID(name) && json.Unmarshal(value, &index) == nil && index.PodKey == name
}

// resolveManifest returns the manifest that intent contains or, for a UUID pod, refers to.
func (s *syncer) resolveManifest(ctx context.Context, name pod.Name, intent *api.KVPair) (string, error) {
	if !isUUIDIndex(name, intent.Value) {
		return string(intent.Value), nil
	}
	key := consulkv.UUIDPodKey(name)
	pair, err := consulkv.GetKey(ctx, s.client, key)
	if err != nil {
		return "", err
	}
	if pair == nil {
		return "", fmt.Errorf("%s refers to %s, which does not exist", intent.Key, key)
	}
	var entry struct {
		Manifest string `json:"manifest"`
	}
	if err := json.Unmarshal(pair.Value, &entry); err != nil {
		return "", fmt.Errorf("read %s: %w", key, err)
	}
	return entry.Manifest, nil
}

// uuidPodStatus is p2's status document for a UUID pod.
type uuidPodStatus struct {
	Processes []processStatus `json:"process_status"`
	Status    string          `json:"status"`
	Manifest  string          `json:"manifest"`
}

type processStatus struct {
	Launchable string      `json:"launchable_id"`
	EntryPoint string      `json:"entry_point"`
	LastExit   processExit `json:"last_exit"`
}

type processExit struct {
	Time time.Time `json:"time"`
	// If a signal terminated the process, Code is -1 and Status is the signal number.
	Code   int `json:"exit_code"`
	Status int `json:"exit_status"`
}

func (s *syncer) writeLaunchedStatus(ctx context.Context, name pod.Name, runningManifest string) error {
	document := uuidPodStatus{Status: "launched", Manifest: runningManifest}
	for _, status := range s.agent.ListStatuses() {
		for _, container := range status.Containers {
			if status.Name != name || container.FinishedAt == nil || container.ExitCode == nil {
				continue
			}
			exit := processExit{Time: *container.FinishedAt, Code: *container.ExitCode}
			if signal := exit.Code - 128; signal > 0 && signal <= 64 {
				exit.Code = -1
				exit.Status = signal
			}
			launchable, entryPoint, _ := strings.Cut(container.Name, "__")
			entryPoint = strings.ReplaceAll(entryPoint, "__", "/")
			document.Processes = append(document.Processes, processStatus{Launchable: launchable, EntryPoint: entryPoint, LastExit: exit})
		}
	}
	return s.writeUUIDPodStatus(ctx, name, document)
}

func (s *syncer) writeRemovedStatus(ctx context.Context, name pod.Name) error {
	pair, err := consulkv.GetKey(ctx, s.client, consulkv.UUIDPodStatusKey(name))
	if err != nil {
		return err
	}
	var document uuidPodStatus
	if pair != nil {
		_ = json.Unmarshal(pair.Value, &document) // a corrupt document is replaced
	}
	document.Status = "removed"
	defer delete(s.uuidPodStatuses, name)
	return s.writeUUIDPodStatus(ctx, name, document)
}

func (s *syncer) writeUUIDPodStatus(ctx context.Context, name pod.Name, document uuidPodStatus) error {
	data, err := json.Marshal(document)
	if err != nil || string(data) == s.uuidPodStatuses[name] {
		return err
	}
	set := &api.KVTxnOp{Verb: api.KVSet, Key: consulkv.UUIDPodStatusKey(name), Value: data}
	if _, err := consulkv.RunTransaction(ctx, s.client, set); err != nil {
		return err
	}
	s.uuidPodStatuses[name] = string(data)
	return nil
}
