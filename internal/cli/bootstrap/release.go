package bootstrap

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"berth/internal/fleet/gce"
	"berth/internal/platform/version"
	"berth/packaging"
)

// packageFile is a package that the installers can use.
type packageFile struct {
	name, version string
	// format is "deb", "rpm", "tar.gz" or "zip".
	format string
	// arch is "amd64" or "arm64".
	arch string
}

// packageNamePatterns match the names that packaging/build produces. Their groups are the version, the architecture and the format.
var packageNamePatterns = []*regexp.Regexp{
	regexp.MustCompile(`^berth_([\w.+-]+)_linux_(amd64|arm64)\.(tar\.gz)$`),
	regexp.MustCompile(`^berth_([\w.+-]+)_windows_(amd64|arm64)\.(zip)$`),
	regexp.MustCompile(`^berth_([\w.+~]+)_(amd64|arm64)\.(deb)$`),
	regexp.MustCompile(`^berth-([\w.+~]+)-\d+\.(x86_64|aarch64)\.(rpm)$`),
}

func parsePackageName(name string) (packageFile, bool) {
	for _, pattern := range packageNamePatterns {
		if match := pattern.FindStringSubmatch(name); match != nil {
			arch := strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(match[2])
			// The version of a .deb or an .rpm has a tilde for each hyphen.
			return packageFile{name: name, version: strings.ReplaceAll(match[1], "~", "-"), arch: arch, format: match[3]}, true
		}
	}
	return packageFile{}, false
}

// release is the packages of one version.
type release struct {
	dir, version string
	// files is sorted by name.
	files []packageFile
	// index lists files in the format of sha256sum, and indexSum is its own SHA-256.
	index, indexSum string
}

// loadRelease hashes the packages of requestedVersion in dir. If that is empty, it takes this program's version or the only one.
func loadRelease(dir, requestedVersion string) (release, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return release{}, err
	}
	filesByVersion := map[string][]packageFile{}
	for _, entry := range entries {
		if file, isPackage := parsePackageName(entry.Name()); isPackage {
			filesByVersion[file.version] = append(filesByVersion[file.version], file)
		}
	}
	versions := slices.Sorted(maps.Keys(filesByVersion))
	r := release{dir: dir, version: requestedVersion}
	switch {
	case len(versions) == 0:
		return r, fmt.Errorf("%s has no packages: run `make packages` in a clone of Berth, or set --packages", dir)
	case requestedVersion == "" && len(versions) == 1:
		r.version = versions[0]
	case requestedVersion == "":
		r.version = version.String()
	}
	r.files = filesByVersion[r.version]
	if r.files == nil {
		return r, fmt.Errorf("%s has no packages of version %s: set --version to one of %s", dir, r.version, strings.Join(versions, ", "))
	}
	r.index, err = buildIndex(dir, r.files)
	r.indexSum = fmt.Sprintf("%x", sha256.Sum256([]byte(r.index)))
	return r, err
}

// buildIndex returns an error if the index that the build has left in dir has another checksum for one of files.
func buildIndex(dir string, files []packageFile) (string, error) {
	builtIndex, err := os.ReadFile(filepath.Join(dir, packaging.IndexName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	var index strings.Builder
	for _, file := range files {
		sum, err := hashFile(filepath.Join(dir, file.name))
		if err != nil {
			return "", err
		}
		suffix := "  " + file.name + "\n"
		if strings.Contains(string(builtIndex), suffix) && !strings.Contains(string(builtIndex), sum+suffix) {
			return "", fmt.Errorf("%s does not match %s: build the packages again", filepath.Join(dir, file.name), packaging.IndexName)
		}
		index.WriteString(sum + suffix)
	}
	return index.String(), nil
}

func hashFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return "", err
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), nil
}

// checkSupports returns an error if machine can install none of the release's packages.
func (r release) checkSupports(machine gce.Machine) error {
	formats := []string{"tar.gz", "deb", "rpm"}
	switch {
	case machine.Platform == packaging.Windows:
		formats = []string{"zip"}
	case machine.IsCOS:
		formats = []string{"tar.gz"}
	}
	if slices.ContainsFunc(r.files, func(file packageFile) bool {
		return slices.Contains(formats, file.format) && (machine.Arch == "" || machine.Arch == file.arch)
	}) {
		return nil
	}
	return fmt.Errorf("%s has no %s package of version %s for %s: run `make packages` without TARGETS and FORMATS",
		r.dir, strings.Join(formats, " or "), r.version, strings.TrimSpace(string(machine.Platform)+" "+machine.Arch))
}
