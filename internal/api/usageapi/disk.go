package usageapi

import (
	"time"

	"berth/internal/pod"
)

// Kind classifies the contents of the state directory. Those that `berth prune` deletes match control.PruneItem.Kind.
type Kind string

// The kinds. KindOther is whatever belongs to no other item, such as records, events and the disk reserve.
const (
	KindImage         Kind = "image"
	KindArtifact      Kind = "artifact"
	KindVolume        Kind = "volume"
	KindHome          Kind = "home"
	KindEmptyDir      Kind = "emptyDir"
	KindWritableLayer Kind = "layer"
	KindLogs          Kind = "logs"
	KindOther         Kind = "other"
)

// ListKinds returns every kind, in display order.
func ListKinds() []Kind {
	return []Kind{KindImage, KindArtifact, KindVolume, KindHome, KindEmptyDir, KindWritableLayer, KindLogs, KindOther}
}

// StoredItem is an object that a module keeps in the state directory.
type StoredItem struct {
	Kind Kind
	// Name is that of control.PruneItem, if the item can be pruned.
	Name string
	// Paths are the item's files and directories. Several items may have the same path. Missing ones are ignored.
	Paths []string
	// IsImmutable is set if the contents of Paths never change, and the paths are never reused.
	IsImmutable bool
	// Owners are the pods that use the item or have last used it. If Digest is set and Owners is empty, they are the pods
	// with a revision that has that digest.
	Owners []pod.Name
	Digest string
}

// DiskReport is the disk usage of the state directory, and the output of `berth df --json`. All sizes are allocated bytes, and
// every sum counts a shared layer or a hard-linked file once.
type DiskReport struct {
	Time time.Time `json:"time"`
	// WalkSeconds is how long it took to measure the items.
	WalkSeconds float64    `json:"walkSeconds"`
	Filesystem  Filesystem `json:"filesystem"`
	Bytes       int64      `json:"bytes"`
	// PruneBytes is what `berth prune` would free, and PruneVolumesBytes what --volumes would add to that.
	PruneBytes        int64       `json:"pruneBytes"`
	PruneVolumesBytes int64       `json:"pruneVolumesBytes"`
	Kinds             []KindUsage `json:"kinds"`
	// Items are sorted by size, largest first.
	Items    []ItemUsage `json:"items"`
	Warnings []string    `json:"warnings"`
}

// Filesystem is the capacity of the filesystem that contains the state directory.
type Filesystem struct {
	StateDir  string `json:"stateDir"`
	SizeBytes int64  `json:"sizeBytes"`
	// FreeBytes excludes the blocks that are reserved for root.
	FreeBytes int64 `json:"freeBytes"`
	// InodeCount is 0 if the filesystem has no fixed number of inodes.
	InodeCount     int64 `json:"inodes"`
	FreeInodeCount int64 `json:"freeInodes"`
	ReadOnly       bool  `json:"readOnly"`
}

// KindUsage is the sum of the items of one kind.
type KindUsage struct {
	Kind             Kind  `json:"kind"`
	ItemCount        int   `json:"count"`
	Bytes            int64 `json:"bytes"`
	InodeCount       int64 `json:"inodes"`
	ReclaimableBytes int64 `json:"reclaimableBytes"`
}

// ItemUsage is the disk usage of one StoredItem.
type ItemUsage struct {
	Kind   Kind       `json:"kind"`
	Name   string     `json:"name"`
	Owners []pod.Name `json:"owners"`
	// Applications are those of Owners.
	Applications []pod.Name `json:"applications,omitempty"`
	Digest       string     `json:"digest,omitempty"`
	// Path is empty for an image.
	Path string `json:"path,omitempty"`
	// Bytes includes SharedBytes, which is the size of the layers that another image has too.
	Bytes       int64 `json:"bytes"`
	SharedBytes int64 `json:"sharedBytes"`
	InodeCount  int64 `json:"inodes"`
	// Reclaimable is set if `berth prune --volumes` would delete the item.
	Reclaimable bool `json:"reclaimable"`
}
