package artifact

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// location is the address of a file. Its scheme is https, http, gs or file. For file, Path uses the OS path syntax.
type location struct{ url url.URL }

func parseLocation(text string) (*location, error) {
	scheme, rest, found := strings.Cut(text, "://")
	if !found {
		return &location{url.URL{Scheme: "file", Path: text}}, nil
	}
	if strings.EqualFold(scheme, "gs") {
		return parseGCSObject(rest)
	}
	u, err := url.Parse(text)
	if err != nil {
		return nil, errdefs.Permanent(errors.New("malformed URL")) // the url.Parse error could contain a credential
	}
	switch {
	case u.Scheme == "file" && (u.Host == "" || u.Host == "localhost"):
		if drive := strings.TrimPrefix(u.Path, "/"); filepath.VolumeName(drive) != "" {
			u.Path = drive
		}
		return &location{url.URL{Scheme: "file", Path: filepath.FromSlash(u.Path)}}, nil
	case (u.Scheme == "https" || u.Scheme == "http") && u.Host != "":
		return &location{*u}, nil
	}
	return nil, errdefs.Permanent(errors.New("use https://HOST/PATH, gs://BUCKET/OBJECT, file:///PATH or a path"))
}

// parseGCSObject parses BUCKET/OBJECT[#GENERATION]. As in gcloud, the object name is not percent-decoded.
func parseGCSObject(text string) (*location, error) {
	match := regexp.MustCompile(`^([a-z0-9][a-z0-9._-]*)(/.+?)(?:#([0-9]+))?$`).FindStringSubmatch(text)
	if match == nil {
		return nil, errdefs.Permanent(errors.New("use gs://BUCKET/OBJECT"))
	}
	return &location{url.URL{Scheme: "gs", Host: match[1], Path: match[2], Fragment: match[3]}}, nil
}

// withSuffix returns a copy of l with suffix appended to the path. It keeps the query and drops the fragment.
func (l *location) withSuffix(suffix string) *location {
	u := l.url
	u.Path += suffix
	u.Fragment = ""
	if u.RawPath != "" {
		u.RawPath += suffix
	}
	return &location{u}
}

// String omits the user info and the query, which may contain credentials.
func (l *location) String() string {
	if l.url.Scheme == "file" {
		return l.url.Path
	}
	return l.url.Scheme + "://" + l.url.Host + l.url.Path
}

func formatArtifact(artifact pod.Artifact) string {
	if artifact.Version != nil {
		return fmt.Sprintf("%s version %s", artifact.Version.Name, artifact.Version.ID)
	}
	l, err := parseLocation(artifact.URL)
	if err != nil {
		return "URL"
	}
	return l.String()
}

// getDeclaredVersion returns the registry version, or the version in a file name of p2's form NAME_VERSION.EXT, or "".
func getDeclaredVersion(artifact pod.Artifact) string {
	if artifact.Version != nil {
		return artifact.Version.ID
	}
	l, err := parseLocation(artifact.URL)
	if err != nil {
		return ""
	}
	pattern := regexp.MustCompile(`^[a-z0-9_-]+_([0-9a-f]{40}(?:-[a-z0-9]+)?)\.(?:tar\.gz|tar\.zst|zip)$`)
	if match := pattern.FindStringSubmatch(path.Base(filepath.ToSlash(l.url.Path))); match != nil {
		return match[1]
	}
	return ""
}
