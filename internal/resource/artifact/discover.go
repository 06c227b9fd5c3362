package artifact

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"runtime"
	"strings"

	"gopkg.in/ini.v1"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// source holds the locations of an archive and its signature files. A location that the registry omitted is nil.
type source struct{ archive, signature, manifest, manifestSignature *location }

func (s *Store) locateSource(ctx context.Context, req InstallRequest, integrity integrityMode) (source, error) {
	if req.Artifact.Version != nil {
		return s.queryRegistry(ctx, req.PodID, req.Artifact.Version, integrity)
	}
	l, err := parseLocation(req.Artifact.URL)
	if err != nil {
		return source{}, err
	}
	return source{l, l.withSuffix(".sig"), l.withSuffix(".manifest"), l.withSuffix(".manifest.sig")}, nil
}

func (s *Store) queryRegistry(ctx context.Context, podID string, version *pod.ArtifactVersion, integrity integrityMode) (source, error) {
	registry, err := url.Parse(cmp.Or(version.Registry, s.opts.DefaultRegistry))
	if err != nil || registry.Host == "" || registry.Scheme != "https" && registry.Scheme != "http" {
		return source{}, errdefs.Permanent(errors.New("set artifact_registry in the manifest, or [artifacts] registry, to an https URL"))
	}
	query := url.Values{}
	for name, value := range version.Tags {
		query.Set(name, value)
	}
	system, release := readOSRelease()
	for name, value := range map[string]string{"artifact_name": version.Name, "version": version.ID, "os": system, "os_version": release} {
		query.Add(name, value)
	}
	queryURL := registry.ResolveReference(&url.URL{Path: "/discover/" + podID, RawQuery: query.Encode()})
	data, err := s.readSmallFile(ctx, &location{*queryURL}, integrity, maxSmallFileBytes)
	if err != nil {
		return source{}, fmt.Errorf("registry %w", err)
	}
	src, err := parseDiscovery(queryURL, data)
	if err != nil {
		// The manifest is not at fault, so the error must be retryable. %w would propagate a permanent cause.
		return source{}, fmt.Errorf("invalid response from registry %s: %s", registry.Host, err.Error())
	}
	return src, nil
}

func parseDiscovery(queryURL *url.URL, data []byte) (src source, err error) {
	var response struct {
		Location          string `json:"location"`
		Signature         string `json:"signature_location"`
		Manifest          string `json:"manifest_location"`
		ManifestSignature string `json:"manifest_signature_location"`
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &response); err != nil {
		return source{}, err
	}
	if response.Location == "" {
		return source{}, errors.New("location is missing")
	}
	parseField := func(text string) *location {
		if text == "" {
			return nil
		}
		if relative, err := queryURL.Parse(text); err == nil && !strings.Contains(text, "://") {
			text = relative.String()
		}
		l, locationErr := parseLocation(text)
		if locationErr == nil && l.url.Scheme == "file" {
			locationErr = errors.New("location must not be a local file")
		}
		err = cmp.Or(err, locationErr)
		return l
	}
	src = source{
		archive:           parseField(response.Location),
		signature:         parseField(response.Signature),
		manifest:          parseField(response.Manifest),
		manifestSignature: parseField(response.ManifestSignature),
	}
	return src, err
}

// readOSRelease returns the first word of NAME in /etc/os-release, such as "CentOS" in p2, and VERSION_ID.
func readOSRelease() (name, version string) {
	file, err := ini.Load("/etc/os-release")
	if err != nil {
		return runtime.GOOS, ""
	}
	name, _, _ = strings.Cut(file.Section("").Key("NAME").String(), " ")
	return name, file.Section("").Key("VERSION_ID").String()
}
