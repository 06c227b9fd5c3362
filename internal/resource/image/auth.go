package image

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"berth/internal/platform/httpclient"
)

// credential is one way to authenticate to a registry. The zero value is anonymous.
type credential struct {
	static     authn.AuthConfig
	useVMToken bool
}

// listCredentials returns the credentials to try for from, in order: those in secrets, those in the Docker config file,
// the VM's service account if the registry is Google's, and anonymous access.
func (s *Store) listCredentials(from source, secrets [][]byte) ([]credential, error) {
	var all []credential
	for i, secret := range secrets {
		found, err := matchCredentials(secret, from)
		if err != nil {
			return nil, fmt.Errorf("image pull secret %d: %w", i+1, err)
		}
		all = append(all, found...)
	}
	if config, err := os.ReadFile(s.opts.DockerConfigPath); err == nil {
		found, err := matchCredentials(config, from)
		if err != nil {
			s.opts.Logger.Warn("ignoring invalid Docker config", "file", s.opts.DockerConfigPath, "error", err)
		}
		all = append(all, found...)
	}
	if httpclient.IsGoogleRegistry(from.ref.Context().RegistryStr()) {
		all = append(all, credential{useVMToken: true})
	}
	return append(all, credential{}), nil
}

// matchCredentials returns the static credentials in config that apply to from, most specific first. A mirror gets no
// entry that also matches Docker Hub, as a wildcard can.
func matchCredentials(config []byte, from source) ([]credential, error) {
	var parsed struct{ Auths map[string]authn.AuthConfig }
	if json.Unmarshal(bytes.TrimPrefix(config, []byte("\ufeff")), &parsed) != nil {
		// The json.Unmarshal error is dropped because it could quote the secret.
		return nil, errors.New(`not a Docker config such as {"auths": {"HOST": {"username": ..., "password": ...}}}`)
	}
	var found []credential
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(parsed.Auths))) {
		auth := parsed.Auths[key]
		isMatch := matchesRepository(key, from.ref.Context()) && (!from.isMirror() || !matchesRepository(key, from.origin))
		if isMatch && auth.Username+auth.Password+auth.IdentityToken+auth.RegistryToken != "" {
			found = append(found, credential{static: auth})
		}
	}
	return found, nil
}

// matchesRepository reports whether key, a key of "auths", applies to repo. As in Kubernetes, key may be a URL, may have
// * in the labels of its host, and may end in a prefix of the repository path.
func matchesRepository(key string, repo name.Repository) bool {
	key = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(key), "https://"), "http://")
	host, prefix, _ := strings.Cut(strings.TrimSuffix(key, "/"), "/")
	if host == "docker.io" || host == "registry-1.docker.io" {
		host = name.DefaultRegistry
	}
	if prefix != "" && prefix != "v1" && prefix != "v2" && !strings.HasPrefix(repo.RepositoryStr()+"/", prefix+"/") {
		return false
	}
	parts := strings.NewReplacer(".", "/", ":", "/:", "[", `\[`) // so that * matches within one label
	matched, _ := path.Match(parts.Replace(host), strings.ReplaceAll(parts.Replace(strings.ToLower(repo.RegistryStr())), `\`, ""))
	return matched
}

// getClients returns the factory for requests to the registry of repo, and to its token server and its redirects.
func (s *Store) getClients(repo name.Repository) *httpclient.Factory {
	if s.opts.CertificatesDir == "" || !filepath.IsLocal(repo.RegistryStr()) {
		return s.opts.HTTPClients
	}
	return s.opts.HTTPClients.WithCertificates(filepath.Join(s.opts.CertificatesDir, repo.RegistryStr()))
}
