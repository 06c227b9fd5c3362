package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"berth/internal/platform/fsutil"
	"berth/internal/resource/unpack"
)

const (
	// computeEngineMirror is Google's cache of Docker Hub, which a VM without an external address can reach.
	computeEngineMirror Mirror = "mirror.gcr.io"
	// mirrorTimeout limits the resolution of a reference at a mirror, so that an unreachable one only delays a pull.
	mirrorTimeout = 10 * time.Second
)

// Mirror is a cache of Docker Hub, as HOST[:PORT][/PATH]. PATH is a prefix of its repository names.
type Mirror string

// ParseMirror accepts a Mirror, optionally written as a URL. The scheme does not select plain HTTP.
func ParseMirror(text string) (Mirror, error) {
	location := strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(text), "https://"), "http://")
	location = strings.TrimSuffix(strings.TrimSuffix(location, "/"), "/v2")
	repository, err := name.NewRepository(location+"/library/image", name.WithDefaultRegistry(""), name.StrictValidation)
	if err != nil || strings.ContainsAny(location, "@;,*") || repository.RegistryStr() == name.DefaultRegistry {
		return "", errors.New("expected HOST, HOST:PORT or HOST/PATH of a registry other than Docker Hub, without credentials")
	}
	return Mirror(location), nil
}

// readDefaultMirrors returns the mirrors of a Compute Engine VM: those in Docker's daemonConfigPath, or else Google's.
// If the file cannot be used, it returns Google's together with the error.
func readDefaultMirrors(daemonConfigPath string) ([]Mirror, error) {
	config, err := fsutil.ReadJSON[struct {
		Mirrors []string `json:"registry-mirrors"`
	}](daemonConfigPath)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	var mirrors []Mirror
	for _, text := range config.Mirrors {
		mirror, parseErr := ParseMirror(text)
		if parseErr == nil {
			mirrors = append(mirrors, mirror)
		}
		err = errors.Join(err, parseErr)
	}
	if len(mirrors) == 0 {
		mirrors = []Mirror{computeEngineMirror}
	}
	return mirrors, err
}

// source is a location from which an image can be pulled.
type source struct {
	ref name.Reference
	// origin is the repository that the manifest names. It differs from that of ref at a mirror.
	origin name.Repository
}

func (s source) isMirror() bool { return s.ref.Context().RegistryStr() != s.origin.RegistryStr() }

// trySources calls attempt for each mirror if ref is on Docker Hub, and then for ref itself, until a call succeeds. Only
// the last call's error is wrapped: a mirror's response says nothing definite about the image.
func (s *Store) trySources(ctx context.Context, ref name.Reference, attempt func(source) error) error {
	var mirrorFailures strings.Builder
	for _, mirror := range s.listMirrors(ref.Context()) {
		separator := ":"
		if _, isDigest := ref.(name.Digest); isDigest {
			separator = "@"
		}
		location := path.Join(string(mirror), ref.Context().RepositoryStr()) + separator + ref.Identifier()
		mirrorRef, err := parseReference(PullRequest{Ref: location}, s.opts.HTTPClients)
		if err == nil {
			err = attempt(source{ref: mirrorRef, origin: ref.Context()})
		}
		if err == nil || ctx.Err() != nil || errors.Is(err, unpack.ErrNoSpace) {
			return err
		}
		fmt.Fprintf(&mirrorFailures, " (mirror %s: %v)", mirror, err)
	}
	if err := attempt(source{ref: ref, origin: ref.Context()}); err != nil {
		return fmt.Errorf("%w%s", err, &mirrorFailures)
	}
	return nil
}

func (s *Store) listMirrors(repo name.Repository) []Mirror {
	switch {
	case repo.RegistryStr() != name.DefaultRegistry:
		return nil
	case s.opts.Mirrors != nil || !s.opts.OnComputeEngine:
		return s.opts.Mirrors
	}
	mirrors, err := readDefaultMirrors(s.opts.DaemonConfigPath)
	if err != nil {
		s.opts.Logger.Warn("ignoring invalid registry-mirrors", "file", s.opts.DaemonConfigPath, "error", err)
	}
	return mirrors
}
