// Package artifact downloads, verifies and extracts the archives that host processes run from.
//
// An installation is created by an atomic rename after all checks have passed. It is specific to one pod, source,
// checksum and owner, and no other user can write to it. Install does not flush to disk, so an installation survives a
// reboot only after Sync.
package artifact

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"

	"berth/internal/platform/account"
	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/httpclient"
	"berth/internal/pod"
	"berth/internal/resource/trust"
	"berth/internal/resource/unpack"
)

// ErrUnverified indicates a checksum mismatch or a missing or invalid signature. An error that wraps it is permanent.
var ErrUnverified = errors.New("verification failed")

const digestPrefix = "sha256:"

// Options holds the dependencies of a Store.
type Options struct {
	// BootID identifies the current boot.
	BootID      string
	HTTPClients *httpclient.Factory
	TrustPolicy *trust.Policy
	// DefaultRegistry is the URL of the registry for a manifest that names none.
	DefaultRegistry string
	// ReclaimDiskSpace, if set, is called when disk space is low during Install. It may call Prune.
	ReclaimDiskSpace unpack.ReclaimFunc
	Logger           *slog.Logger
}

// InstallRequest specifies one artifact of one pod.
type InstallRequest struct {
	Pod      pod.Name
	Artifact pod.Artifact
	// PodID is the id field of the manifest, which is part of the registry query.
	PodID string
	// Owner is the user that the processes run as, or nil for the agent's user. It owns the files, unless ReadOnly is set:
	// then it can only read and execute them.
	Owner    *account.Account
	ReadOnly bool
	// Digest, if set, comes from an earlier Installation. A stored installation with this digest is returned without
	// network access or trust checks, and a download must match it.
	Digest string
	// Reverify applies the present trust checks although Digest is set. A stored installation that was verified under other
	// settings is downloaded again.
	Reverify bool
	// OnProgress, if set, is called with the bytes downloaded. total is 0 if the size is unknown.
	OnProgress func(done, total int64)
}

func (r InstallRequest) needsTrustChecks() bool { return r.Digest == "" || r.Reverify }

// Installation is a reference to an extracted artifact.
type Installation struct {
	Dir string
	// Digest is "sha256:" followed by the checksum of the archive.
	Digest string
	// Version is the p2 version. It may be empty.
	Version string

	release func()
}

// Release allows Prune to delete the installation. Call it when the listInUse function of Prune would return the digest,
// or when the installation is no longer needed. Release is idempotent.
func (i Installation) Release() { i.release() }

// Store is a directory of installations. It is safe for concurrent use.
type Store struct {
	throttle httpclient.Throttle
	dir      string
	opts     Options
	// mu serializes lookups, commits and renames to the trash. It is not held during a download or a prune's deletion.
	mu           sync.Mutex
	references   map[string]*reference
	releaseCount uint64
}

// Install returns a stored installation for req, or downloads the artifact. A source with neither a checksum nor a
// version is mutable, so it is downloaded on every call. The caller must call Release.
func (s *Store) Install(ctx context.Context, req InstallRequest) (Installation, error) {
	if !account.CanSwitchUser() {
		req.Owner = nil
	}
	install, err := s.installArtifact(ctx, req)
	if err != nil {
		return Installation{}, fmt.Errorf("artifact %s: %w", formatArtifact(req.Artifact), err)
	}
	return install, nil
}

func (s *Store) installArtifact(ctx context.Context, req InstallRequest) (Installation, error) {
	sum := cmp.Or(strings.TrimPrefix(req.Digest, digestPrefix), req.Artifact.SHA256)
	verificationHash := ""
	if req.needsTrustChecks() {
		if err := s.opts.TrustPolicy.Err(); err != nil {
			return Installation{}, err
		}
		verificationHash = s.hashVerificationSettings(req.Artifact)
	}
	if sum != "" || getDeclaredVersion(req.Artifact) != "" {
		if found, ok := s.findInstallation(req, sum, verificationHash); ok {
			return found, nil
		}
	}
	scratchDir, err := s.createScratchDir()
	if err != nil {
		return Installation{}, err
	}
	defer func() {
		if err := fsutil.RemoveAll(scratchDir); err != nil {
			s.opts.Logger.Warn("failed to delete incomplete installation", "error", err)
		}
	}()
	files := filepath.Join(scratchDir, filesDir)
	newRecord := record{
		ID:               filepath.Base(scratchDir),
		Version:          getDeclaredVersion(req.Artifact),
		Name:             fmt.Sprintf("%s: %s", req.Pod, formatArtifact(req.Artifact)),
		VerificationHash: verificationHash,
		UnsyncedBootID:   s.opts.BootID,
	}
	newRecord.SHA256, err = s.downloadAndExtract(ctx, req, sum, files)
	if err != nil {
		return Installation{}, err
	}
	newRecord.Bytes, err = normalizeModes(files, req)
	if err != nil {
		return Installation{}, err
	}
	return s.commitInstallation(req, scratchDir, newRecord)
}

// hashVerificationSettings returns a hash of the checks that apply besides the checksum, or "" if none do. It prevents
// the reuse of an installation that was verified under different settings.
func (s *Store) hashVerificationSettings(artifact pod.Artifact) string {
	if s.opts.TrustPolicy.ArtifactAuth() == trust.AuthNone && artifact.DigestURL == "" {
		return ""
	}
	return string(pod.ComputeHash(fmt.Sprintf("%q %q %q", s.opts.TrustPolicy.Generation(), artifact.DigestURL, artifact.DigestSignatureURL)))
}

// computeDirPrefix returns the name prefix of every installation that can satisfy req. The URL is hashed because it may
// contain a credential. The hashed text is part of the stored format, including the JSON of pod.ArtifactVersion.
func computeDirPrefix(req InstallRequest) string {
	version, _ := json.Marshal(req.Artifact.Version) // cannot fail for string fields
	key := fmt.Sprintf("%q %s", req.Artifact.URL, version)
	if req.Artifact.Version != nil {
		key += req.PodID
	}
	if req.Owner != nil {
		key += fmt.Sprintf(" %d:%d %t", req.Owner.UID, req.Owner.GID, req.ReadOnly)
	}
	return fmt.Sprintf("%s@%.16s-", req.Pod, pod.ComputeHash(key))
}

func newVerificationError(err error) error {
	return errdefs.Permanent(fmt.Errorf("%w: %w", ErrUnverified, err))
}
