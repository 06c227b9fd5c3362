// Package trust verifies the signatures of manifests and artifacts and enforces the deploy policy.
//
// Only local files define the policy, and they are read again for every check. If one is unreadable, every check fails.
// Keys are validated at the current time, regardless of an earlier creation time in the signature. Every error from a
// check is marked with errdefs.Permanent.
package trust

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"berth/internal/platform/errdefs"
)

// Options holds the [trust] settings. The zero value disables all checks.
//
// The order of the fields is part of the stored format, because Generation hashes the formatted struct.
type Options struct {
	KeyringPath      string
	DeployPolicyPath string
	// ArtifactAuth is empty if it is not configured, which is equivalent to AuthNone.
	ArtifactAuth ArtifactAuth
	// ArtifactKeyringPath defaults to KeyringPath.
	ArtifactKeyringPath string
}

// ArtifactAuth specifies which signature an artifact requires.
type ArtifactAuth string

// AuthBuild requires a signature of the archive. AuthManifest requires a signed file that contains its checksum.
const (
	AuthNone     ArtifactAuth = "none"
	AuthBuild    ArtifactAuth = "build"
	AuthManifest ArtifactAuth = "manifest"
	AuthEither   ArtifactAuth = "either"
)

// ParseArtifactAuth parses s case-insensitively.
func ParseArtifactAuth(s string) (ArtifactAuth, error) {
	if auth := ArtifactAuth(strings.ToLower(s)); slices.Contains([]ArtifactAuth{AuthNone, AuthManifest, AuthBuild, AuthEither}, auth) {
		return auth, nil
	}
	return "", fmt.Errorf("%q is not none, manifest, build or either", s)
}

const maxFileBytes = 32 << 20

// Policy enforces the trust settings of the VM. It is safe for concurrent use.
type Policy struct {
	opts Options
	auth ArtifactAuth

	mu           sync.Mutex
	lastSnapshot *snapshot
}

// snapshot is the immutable parsed content of the trust files.
type snapshot struct {
	generation   string
	err          error
	keys         keyring
	artifactKeys keyring
	grants       grants
}

// Load reads the trust files. It returns a usable Policy even with an error: all checks then fail until the cause is fixed.
func Load(opts Options) (*Policy, error) {
	p := &Policy{opts: opts, auth: cmp.Or(opts.ArtifactAuth, AuthNone)}
	return p, p.Err()
}

// Err returns the error that currently makes every check fail, or nil.
func (p *Policy) Err() error { return p.loadSnapshot().err }

// HasKeyring reports whether manifests must be signed.
func (p *Policy) HasKeyring() bool { return p.opts.KeyringPath != "" }

// ArtifactAuth returns the kind of signature that artifacts require.
func (p *Policy) ArtifactAuth() ArtifactAuth { return p.auth }

// Generation returns a hash of the options and of the content of the trust files. It is stable across restarts, so it can
// be stored with a rejection.
func (p *Policy) Generation() string { return p.loadSnapshot().generation }

func (p *Policy) listPaths() [3]string {
	return [3]string{p.opts.KeyringPath, p.opts.ArtifactKeyringPath, p.opts.DeployPolicyPath}
}

// loadSnapshot reads the trust files, and parses them if the generation has changed.
func (p *Policy) loadSnapshot() *snapshot {
	p.mu.Lock()
	defer p.mu.Unlock()
	var files [3][]byte
	var readErr error
	sum := sha256.New()
	fmt.Fprintf(sum, "%q", p.opts)
	for i, path := range p.listPaths() {
		var err error
		files[i], err = readFile(path)
		readErr = cmp.Or(readErr, err)
		fmt.Fprintf(sum, "%x %v\n", sha256.Sum256(files[i]), err)
	}
	generation := hex.EncodeToString(sum.Sum(nil)[:16])
	if p.lastSnapshot == nil || p.lastSnapshot.generation != generation {
		state := &snapshot{generation: generation}
		err := cmp.Or(p.opts.validateCombination(), readErr)
		if err == nil {
			err = state.parseFiles(p.opts, files[0], files[1], files[2])
		}
		if err != nil {
			state.err = errdefs.Permanent(fmt.Errorf("this VM's trust settings are unusable, so all new deploys are rejected: %w", err))
		}
		p.lastSnapshot = state
	}
	return p.lastSnapshot
}

func (o Options) validateCombination() error {
	switch {
	case o.DeployPolicyPath != "" && o.KeyringPath == "":
		return errors.New("[trust] deploy_policy needs [trust] keyring")
	case o.ArtifactKeyringPath != "" && o.ArtifactAuth == "":
		return errors.New("[trust] artifact_keyring needs [trust] artifact_auth")
	case o.RequiresArtifactSignature() && o.ArtifactKeyringPath == "" && o.KeyringPath == "":
		return errors.New("[trust] artifact_auth needs [trust] artifact_keyring or keyring")
	}
	return nil
}

// RequiresArtifactSignature reports whether every artifact must be signed.
func (o Options) RequiresArtifactSignature() bool {
	return o.ArtifactAuth != "" && o.ArtifactAuth != AuthNone
}

func (s *snapshot) parseFiles(opts Options, keys, artifactKeys, deployPolicy []byte) (err error) {
	if opts.KeyringPath != "" {
		s.keys, err = parseKeyring(keys)
		if err != nil {
			return fmt.Errorf("keyring %s: %w", opts.KeyringPath, err)
		}
	}
	s.artifactKeys = s.keys
	if opts.ArtifactKeyringPath != "" {
		s.artifactKeys, err = parseKeyring(artifactKeys)
		if err != nil {
			return fmt.Errorf("keyring %s: %w", opts.ArtifactKeyringPath, err)
		}
	}
	if opts.DeployPolicyPath != "" {
		s.grants, err = parseGrants(deployPolicy)
		if err != nil {
			return fmt.Errorf("deploy policy %s: %w", opts.DeployPolicyPath, err)
		}
	}
	return nil
}

func readFile(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileBytes>>20)
	}
	return data, err
}
