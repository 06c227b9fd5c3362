// Package secret resolves a pod's secrets from Secret Manager or, for berth dev, from a local file.
//
// No error from this package contains any part of a payload. A Set exposes values only through Lookup and DockerConfigs,
// and through Save, which writes no plaintext to a disk.
package secret

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// Options holds the dependencies of a Resolver.
type Options struct {
	// Client must add the VM's access token to each request.
	Client *http.Client
	// GetProject returns the VM's project. It is called only if a secret name has no project.
	GetProject func(context.Context) (string, error)
}

// Resolver fetches secrets. It has no cache.
type Resolver struct {
	opts        Options
	readVersion func(context.Context, versionName) (payload, error)
}

// NewResolver returns a Resolver that uses opts.
func NewResolver(opts Options) *Resolver {
	resolver := &Resolver{opts: opts}
	resolver.readVersion = resolver.accessVersion
	return resolver
}

const (
	maxVersions           = 256
	maxConcurrentRequests = 16
)

// secretUsage is one reference to a secret in a spec.
type secretUsage struct {
	ref  pod.SecretRef
	kind usageKind
	parsedReference
}

type usageKind int

const (
	usageFile usageKind = iota
	usageEnv
	usagePull
)

// accessResult is the result of accessing one version.
type accessResult struct {
	payload
	err error
	// plainKey is the key that has selected this payload, if the payload has no fields.
	plainKey string
}

// Fetch accesses each version that spec references once, and joins all errors. Only a malformed name or too many versions
// is a permanent error. If spec references no secret, Fetch sends no request.
func (r *Resolver) Fetch(ctx context.Context, spec *pod.Spec) (*Set, error) {
	usages := listUsages(spec)
	if len(usages) == 0 {
		return &Set{}, nil
	}
	if err := r.resolveReferences(ctx, usages); err != nil {
		return nil, err
	}
	results := map[versionName]*accessResult{}
	for _, usage := range usages {
		results[usage.versionName] = &accessResult{}
	}
	if len(results) > maxVersions {
		return nil, errdefs.Permanent(fmt.Errorf("the pod references %d secrets; the limit is %d", len(results), maxVersions))
	}
	var group errgroup.Group
	group.SetLimit(maxConcurrentRequests)
	for v, result := range results {
		group.Go(func() error {
			result.payload, result.err = r.readVersion(ctx, v)
			return nil
		})
	}
	_ = group.Wait() // errors are stored in results

	data := &setData{Values: map[pod.SecretRef]map[string]string{}, Versions: map[string]string{}}
	var errs []error
	for _, usage := range usages {
		err := data.addUsage(usage, results[usage.versionName])
		if err == nil || usage.ref.Optional && errors.Is(err, errNotFound) {
			continue
		}
		err = fmt.Errorf("secret %s: %w", usage.ref.Name, err)
		if !slices.ContainsFunc(errs, func(existing error) bool { return existing.Error() == err.Error() }) {
			errs = append(errs, err)
		}
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return data.toSet(), nil
}

func listUsages(spec *pod.Spec) []secretUsage {
	var usages []secretUsage
	addUsage := func(ref *pod.SecretRef, kind usageKind) {
		if ref != nil {
			usages = append(usages, secretUsage{ref: *ref, kind: kind})
		}
	}
	for _, ref := range spec.PullSecrets {
		addUsage(&ref, usagePull)
	}
	for i := range spec.Containers {
		for _, env := range spec.Containers[i].Env {
			addUsage(env.Secret, usageEnv)
		}
		arguments := spec.Containers[i].SecretArguments
		for _, argument := range slices.Sorted(maps.Keys(arguments)) {
			addUsage(new(arguments[argument]), usageEnv)
		}
	}
	for _, volume := range spec.Volumes {
		if volume.Files != nil {
			for _, item := range volume.Files.Items {
				addUsage(item.Secret, usageFile)
			}
		}
	}
	return usages
}

// resolveReferences sets parsedReference in each element of usages, with the VM's project as the default project.
func (r *Resolver) resolveReferences(ctx context.Context, usages []secretUsage) error {
	var errs error
	for i := range usages {
		var err error
		usages[i].parsedReference, err = parseReference(usages[i].ref)
		errs = errors.Join(errs, err)
	}
	if errs != nil || !slices.ContainsFunc(usages, func(usage secretUsage) bool { return usage.project == "" }) {
		return errs
	}
	project, err := r.opts.GetProject(ctx)
	if err != nil {
		return fmt.Errorf("get the default project for secrets: %w", err)
	}
	for i := range usages {
		usages[i].project = cmp.Or(usages[i].project, project)
	}
	return nil
}

func (d *setData) addUsage(usage secretUsage, result *accessResult) error {
	if result.err != nil {
		return result.err
	}
	label := usage.ref.Name
	if usage.wholePayload && usage.id != "latest" && !strings.HasSuffix(label, ":"+usage.id) {
		label += ":" + usage.id
	}
	d.Versions[label] = result.versionNumber
	d.Hidden = append(d.Hidden, result.data)
	if usage.kind == usagePull {
		config, credentials, err := parseDockerConfig(result.data)
		d.DockerConfigs = append(d.DockerConfigs, config)
		d.Hidden = append(d.Hidden, credentials...)
		return err
	}
	values, err := result.selectValues(usage)
	if err != nil {
		return err
	}
	for _, value := range values {
		if usage.kind == usageEnv && strings.Contains(value, "\x00") {
			return errors.New("value contains a NUL byte, which is invalid in an environment variable; mount it as a file, or save it as UTF-8")
		}
		d.Hidden = append(append(d.Hidden, value), listFieldValues(value)...)
	}
	d.Values[usage.ref] = values
	return nil
}

// selectValues returns the part of the payload that usage references.
func (result *accessResult) selectValues(usage secretUsage) (map[string]string, error) {
	key := usage.ref.Key
	if usage.wholePayload {
		return map[string]string{key: result.data}, nil
	}
	const hint = "for the whole payload, use the version as the key, such as latest"
	fields, err := parseFields(result.data)
	value, found := fields[key]
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w; %s", err, hint)
	case key == "" && fields == nil:
		return map[string]string{usage.secret: result.data}, nil
	case key == "":
		return fields, validateFieldNames(fields)
	case found:
		return map[string]string{key: value}, nil
	case fields != nil:
		return nil, fmt.Errorf("key %q %w in the payload's fields; %s", key, errNotFound, hint)
	case isVersion(key):
		return nil, fmt.Errorf("the name selects version %s but the key selects version %s", usage.id, key)
	case hasKeyLine(result.data, key):
		return nil, fmt.Errorf("a line starts with key %q, but the payload is neither a JSON object nor NAME=value lines; %s", key, hint)
	case result.plainKey != "" && result.plainKey != key:
		return nil, fmt.Errorf("keys %q and %q would get the same value, because the payload is neither a JSON object nor NAME=value lines",
			result.plainKey, key)
	}
	result.plainKey = key
	return map[string]string{key: result.data}, nil
}
