package podfield

import (
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// The annotations for Docker's settings that Kubernetes has no field for. Each applies to every container.
const (
	AnnotationUlimits     = "berth/ulimits"
	AnnotationPIDsLimit   = "berth/pids-limit"
	AnnotationMemorySwap  = "berth/memory-swap"
	AnnotationCPUSet      = "berth/cpuset"
	AnnotationOOMScore    = "berth/oom-score-adj"
	AnnotationGroupNames  = "berth/group-names"
	AnnotationTmpfs       = "berth/tmpfs"
	AnnotationLogSize     = "berth/log-size"
	AnnotationPlatform    = "berth/platform"
	AnnotationHealthCheck = "berth/image-health-check"
)

const maxOOMScore = 1000

var platformPattern = yamlnode.NewPattern(`^linux(/[A-Za-z0-9_.-]{1,20}){0,2}$`)

func listRuntimeAnnotations() []string {
	return []string{
		AnnotationUlimits, AnnotationPIDsLimit, AnnotationMemorySwap, AnnotationCPUSet, AnnotationOOMScore, AnnotationGroupNames,
		AnnotationTmpfs, AnnotationLogSize, AnnotationPlatform, AnnotationHealthCheck,
	}
}

// applyRuntimeAnnotations applies those of listRuntimeAnnotations that the manifest has to the containers of spec.
func (p *AnnotationParser) applyRuntimeAnnotations(spec *pod.Spec) {
	for _, annotation := range listRuntimeAnnotations() {
		field, isPresent := p.fields[annotation]
		if !isPresent {
			continue
		}
		apply := parseRuntimeAnnotation(annotation, field.Required())
		for i := range spec.Containers {
			container := &spec.Containers[i]
			if container.Artifact != nil && annotation != AnnotationLogSize {
				field.Errorf("applies only to images, and container %s has an artifact", container.Name)
			} else {
				apply(container)
			}
		}
	}
}

// parseRuntimeAnnotation returns the function that applies annotation, whose value is field, to one container.
func parseRuntimeAnnotation(annotation string, field yamlnode.Value) func(*pod.Container) {
	switch annotation {
	case AnnotationUlimits:
		ulimits := parseUlimits(field)
		return func(c *pod.Container) { c.Limits.Ulimits = ulimits }
	case AnnotationPIDsLimit:
		limit := parseBoundedInt(field, 1, math.MaxInt32)
		return func(c *pod.Container) { c.Limits.MaxPIDs = int64(limit) }
	case AnnotationMemorySwap:
		return parseMemorySwap(field)
	case AnnotationCPUSet:
		field.ReportError(pod.ValidateCPUSet(field.Text()))
		return func(c *pod.Container) { c.Limits.CPUSet = field.Text() }
	case AnnotationOOMScore:
		score := parseBoundedInt(field, -maxOOMScore, maxOOMScore)
		return func(c *pod.Container) { c.Limits.OOMScoreAdjustment = &score }
	case AnnotationGroupNames:
		names := splitList(field.Text())
		return func(c *pod.Container) { c.Security.GroupNames = names }
	case AnnotationTmpfs:
		return parseTmpfsMounts(field)
	case AnnotationLogSize:
		size := parseByteSize(field)
		return func(c *pod.Container) { c.MaxLogBytes = size }
	case AnnotationPlatform:
		platform := field.Match(platformPattern, "a platform such as linux/amd64")
		return func(c *pod.Container) { c.Platform = platform }
	}
	isEnabled := field.Bool()
	return func(c *pod.Container) {
		if !isEnabled {
			c.HealthCheck = &pod.HealthCheck{Test: []string{"NONE"}}
		}
	}
}

// splitList splits text at commas and white space.
func splitList(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

func parseBoundedInt(field yamlnode.Value, minimum, maximum int) int {
	number, err := strconv.Atoi(field.Text())
	if err != nil || number < minimum || number > maximum {
		field.Errorf("must be an integer from %d to %d, not %s", minimum, maximum, yamlnode.Quote(field.Text()))
	}
	return number
}

func parseByteSize(field yamlnode.Value) int64 {
	size, err := units.RAMInBytes(field.Text())
	if err != nil || size <= 0 {
		field.Errorf("must be a size such as 512MiB, not %s", yamlnode.Quote(field.Text()))
	}
	return size
}

// ParseUlimit parses NAME=SOFT[:HARD], in which -1 is unlimited.
func ParseUlimit(text string) (pod.Ulimit, error) {
	name, values, _ := strings.Cut(text, "=")
	softText, hardText, hasHard := strings.Cut(values, ":")
	if !hasHard {
		hardText = softText
	}
	soft, softErr := strconv.ParseInt(softText, 10, 64)
	hard, hardErr := strconv.ParseInt(hardText, 10, 64)
	if errors.Join(softErr, hardErr) != nil {
		return pod.Ulimit{}, fmt.Errorf("%s is not NAME=SOFT[:HARD], such as nofile=1024:4096", yamlnode.Quote(text))
	}
	ulimit := pod.Ulimit{Name: name, Soft: soft, Hard: hard}
	return ulimit, ulimit.Validate()
}

// parseUlimits returns the limits in field, sorted by name. As in Docker, the last one of a name applies.
func parseUlimits(field yamlnode.Value) []pod.Ulimit {
	var ulimits []pod.Ulimit
	for _, item := range splitList(field.Text()) {
		ulimit, err := ParseUlimit(item)
		if err != nil {
			field.ReportError(err)
			return nil
		}
		ulimits = slices.DeleteFunc(ulimits, func(earlier pod.Ulimit) bool { return earlier.Name == ulimit.Name })
		ulimits = append(ulimits, ulimit)
	}
	slices.SortFunc(ulimits, func(a, b pod.Ulimit) int { return strings.Compare(a.Name, b.Name) })
	return ulimits
}

func parseMemorySwap(field yamlnode.Value) func(*pod.Container) {
	total := int64(pod.Unlimited)
	if field.Text() != strconv.Itoa(pod.Unlimited) {
		total = parseByteSize(field)
	}
	return func(c *pod.Container) {
		if limit := c.Resources.MemoryLimit; total > 0 && (limit == 0 || limit > total) {
			field.Errorf("is the sum of memory and swap, so container %s needs a memory limit of at most that", c.Name)
		}
		c.Limits.MemoryAndSwap = total
	}
}

// parseTmpfsMounts parses one PATH[:OPTION,...] per line.
func parseTmpfsMounts(field yamlnode.Value) func(*pod.Container) {
	var mounts []pod.TmpfsMount
	for line := range strings.Lines(strings.TrimSpace(field.Text())) {
		mountPath, options, _ := strings.Cut(strings.TrimSpace(line), ":")
		if !path.IsAbs(mountPath) {
			field.Errorf("each line must be an absolute PATH[:OPTION,...], not %s", yamlnode.Quote(line))
			break
		}
		mount := pod.TmpfsMount{Path: CleanMountPath(field, mountPath), Options: splitList(options)}
		for _, option := range mount.Options {
			field.ReportError(pod.ValidateTmpfsOption(option))
		}
		mounts = append(mounts, mount)
	}
	return func(c *pod.Container) {
		for _, tmpfs := range mounts {
			if slices.ContainsFunc(c.Mounts, func(mount pod.Mount) bool { return mount.Path == tmpfs.Path }) {
				field.Errorf("container %s already mounts a volume at %s", c.Name, yamlnode.Quote(tmpfs.Path))
			}
		}
		c.Tmpfs = mounts
	}
}
