package run

import (
	"errors"
	"strconv"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"berth/internal/intent/manifest/podfield"
)

// maxLogFiles bounds --log-opt max-file, so that its product with max-size cannot overflow.
const maxLogFiles = 1 << 16

// limitFlags are the flags that have no field in Kubernetes, and so become annotations.
type limitFlags struct {
	ulimits, logOptions          []string
	memorySwap, cpuSet, platform string
	pidsLimit, oomScore          int
	disablesHealthCheck          bool
}

func (f *limitFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.ulimits, "ulimit", nil, "set the resource limit `NAME=SOFT[:HARD]`")
	flags.IntVar(&f.pidsLimit, "pids-limit", 0, "the most processes and threads, as a `COUNT`")
	flags.StringVar(&f.memorySwap, "memory-swap", "", "the limit of memory plus swap, as a `SIZE` or -1 (default: no swap)")
	flags.StringVar(&f.cpuSet, "cpuset-cpus", "", "the `CPUS` that the container may use, such as 0-2,5")
	flags.IntVar(&f.oomScore, "oom-score-adj", 0, "the OOM `SCORE` adjustment, from -1000 to 1000")
	flags.StringArrayVar(&f.logOptions, "log-opt", nil, "limit the container's log with the `OPTION` max-size=SIZE or max-file=COUNT")
	flags.StringVar(&f.platform, "platform", "", "require a VM of this `PLATFORM`, such as linux/amd64")
	flags.BoolVar(&f.disablesHealthCheck, "no-healthcheck", false, "ignore the image's HEALTHCHECK")
}

func (f *limitFlags) applyTo(b *podBuilder) error {
	b.appendToAnnotation(podfield.AnnotationCPUSet, "", f.cpuSet)
	b.appendToAnnotation(podfield.AnnotationPlatform, "", f.platform)
	// To Docker, zero means the default for each of these.
	if f.memorySwap != "0" {
		b.appendToAnnotation(podfield.AnnotationMemorySwap, "", f.memorySwap)
	}
	if f.pidsLimit > 0 {
		b.appendToAnnotation(podfield.AnnotationPIDsLimit, "", strconv.Itoa(f.pidsLimit))
	}
	if f.oomScore != 0 {
		b.appendToAnnotation(podfield.AnnotationOOMScore, "", strconv.Itoa(f.oomScore))
	}
	if f.disablesHealthCheck {
		b.appendToAnnotation(podfield.AnnotationHealthCheck, "", "false")
	}
	return errors.Join(applyEach("ulimit", f.ulimits, b.addUlimit), f.applyLogOptions(b))
}

// appendToAnnotation adds value, unless it is empty, to a list with separator. If separator is empty, it replaces the annotation.
func (b *podBuilder) appendToAnnotation(name text, separator, value string) {
	if value == "" {
		return
	}
	if existing := b.metadata.Annotations[name]; existing != "" && separator != "" {
		value = string(existing) + separator + value
	}
	b.metadata.Annotations[name] = text(value)
}

func (b *podBuilder) addUlimit(entry string) error {
	if _, err := podfield.ParseUlimit(entry); err != nil {
		return err
	}
	b.appendToAnnotation(podfield.AnnotationUlimits, ",", entry)
	return nil
}

// applyLogOptions limits the log to the size of all the files that Docker would keep.
func (f *limitFlags) applyLogOptions(b *podBuilder) error {
	var fileBytes int64
	fileCount := 1
	err := applyEach("log-opt", f.logOptions, func(option string) (err error) {
		switch key, value, _ := strings.Cut(option, "="); key {
		case "max-size":
			if fileBytes, err = units.RAMInBytes(value); err != nil || fileBytes <= 0 || fileBytes > units.TiB {
				return errors.New("expected a size of at most 1t, such as 10m")
			}
		case "max-file":
			if fileCount, err = strconv.Atoi(value); err != nil || fileCount < 1 || fileCount > maxLogFiles {
				return errors.New("expected a number of files, such as 3")
			}
		case "compress", "tag", "labels", "labels-regex", "env", "env-regex", "mode", "max-buffer-size":
			b.addWarning("--log-opt %s changes nothing: %s", key, loggingRemedy)
		default:
			return errors.New("expected max-size or max-file; " + loggingRemedy)
		}
		return nil
	})
	if err == nil && fileBytes > 0 {
		b.appendToAnnotation(podfield.AnnotationLogSize, "", strconv.FormatInt(fileBytes*int64(fileCount), 10))
	} else if err == nil && fileCount > 1 {
		b.addWarning("--log-opt max-file changes nothing without max-size: the VM's [logs] max_size applies")
	}
	return err
}
