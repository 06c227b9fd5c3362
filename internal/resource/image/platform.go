package image

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/cpu"
)

// architectureAliases maps the names that uname and some builders use to those of the OCI image spec.
var architectureAliases = map[string]string{"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386", "i686": "386"}

// Ranks of usable platforms beyond those of the processor's own variants, which are lower.
const (
	rankUnspecified = 100
	rank32Bit       = 101
)

// processor describes which images a machine can run.
type processor struct {
	architecture string
	// minLevel and maxLevel bound the number of a variant, such as 3 for amd64's "v3" or 8 for arm64's "v8.2".
	minLevel, maxLevel int
}

func detectProcessor() processor {
	if runtime.GOARCH == "arm64" {
		if cpu.ARM64.HasSVE2 {
			return processor{architecture: "arm64", minLevel: 8, maxLevel: 9}
		}
		return processor{architecture: "arm64", minLevel: 8, maxLevel: 8}
	}
	x86 := &cpu.X86
	hasLevel := []bool{
		true,
		x86.HasCX16 && x86.HasPOPCNT && x86.HasSSE3 && x86.HasSSSE3 && x86.HasSSE41 && x86.HasSSE42,
		x86.HasAVX && x86.HasAVX2 && x86.HasBMI1 && x86.HasBMI2 && x86.HasFMA,
		x86.HasAVX512F && x86.HasAVX512BW && x86.HasAVX512CD && x86.HasAVX512DQ && x86.HasAVX512VL,
		false,
	}
	return processor{architecture: runtime.GOARCH, minLevel: 1, maxLevel: slices.Index(hasLevel, false)}
}

// rankPlatform reports whether p can run an image for platform. A lower rank is preferred. The lowest variant comes
// first, so that a stored image still runs after the VM has moved to an older processor.
func (p processor) rankPlatform(platform v1.Platform) (rank int, isUsable bool) {
	architecture := strings.ToLower(platform.Architecture)
	if standardName, isAlias := architectureAliases[architecture]; isAlias {
		architecture = standardName
	}
	switch {
	case platform.OS != "" && !strings.EqualFold(platform.OS, "linux"):
		return 0, false
	case architecture == "":
		return rankUnspecified, true
	case architecture != p.architecture:
		return rank32Bit, architecture == "386" && p.architecture == "amd64"
	}
	major, minor, _ := strings.Cut(strings.TrimPrefix(strings.ToLower(platform.Variant), "v"), ".")
	level, _ := strconv.Atoi(major) // Builders sometimes leave the variant of another architecture, or a name.
	if platform.Variant == "" {
		return 0, true
	} else if level < p.minLevel || p.architecture == "amd64" && level > 4 {
		return rankUnspecified, true
	}
	minorLevel, _ := strconv.Atoi(minor)
	return 10*(level-p.minLevel) + min(minorLevel, 9), level <= p.maxLevel
}

// checkRequestedPlatform returns an error unless requested is empty or names the architecture of p, with a variant that p supports.
func (p processor) checkRequestedPlatform(requested string) error {
	if requested == "" {
		return nil
	}
	platform, err := v1.ParsePlatform(requested)
	if err == nil {
		if rank, isUsable := p.rankPlatform(*platform); isUsable && rank != rank32Bit {
			return nil
		}
	}
	return fmt.Errorf("platform %.40q is requested, but this VM is linux/%s up to variant v%d; remove the platform, or use a VM that has it",
		requested, p.architecture, p.maxLevel)
}

// selectManifest returns the digest of the entry of an index that suits p best.
func (p processor) selectManifest(children []v1.Descriptor) (v1.Hash, error) {
	var unusable []v1.Platform
	var best v1.Hash
	bestRank := rank32Bit + 1
	for _, child := range children {
		var platform v1.Platform
		if child.Platform != nil {
			platform = *child.Platform
		}
		switch rank, isUsable := p.rankPlatform(platform); {
		case platform.OS == "unknown": // an attestation
		case !isUsable:
			unusable = append(unusable, platform)
		case rank < bestRank:
			best = child.Digest
			bestRank = rank
		}
	}
	if bestRank > rank32Bit {
		return v1.Hash{}, p.newPlatformError(unusable...)
	}
	return best, nil
}

func (p processor) newPlatformError(available ...v1.Platform) error {
	var names []string
	for _, platform := range available {
		names = append(names, strings.TrimSuffix(platform.OS+"/"+platform.Architecture+"/"+platform.Variant, "/"))
	}
	slices.Sort(names)
	return fmt.Errorf("no image for linux/%s up to variant v%d, only for %.200q",
		p.architecture, p.maxLevel, strings.Join(slices.Compact(names), ", "))
}
