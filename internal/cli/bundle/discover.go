package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The names that Docker Compose looks for, in descending precedence.
const (
	mainFileNames     = "compose.yaml compose.yml docker-compose.yml docker-compose.yaml"
	overrideFileNames = "compose.override.yml compose.override.yaml docker-compose.override.yml docker-compose.override.yaml"
)

// FindProjectDir returns the working directory or its nearest ancestor that has a project, as a relative path.
func FindProjectDir(options Options) (string, error) {
	for dir := "."; ; dir = filepath.Join(dir, "..") {
		if _, err := FindProjectFiles(dir, options); err == nil {
			return dir, nil
		}
		if absolute := resolvePath(".", dir); absolute == filepath.Dir(absolute) {
			return "", errors.New("neither this directory nor an ancestor has a compose.yaml or a docker-compose.yml")
		}
	}
}

// FindProjectFiles returns the main file of the project in dir, followed by its override files. They are the files that
// COMPOSE_FILE lists, or else those with a default name.
func FindProjectFiles(dir string, options Options) ([]string, error) {
	probe := &loader{Options: options, failedOrigins: map[origin]bool{}, sensitivePaths: map[string]bool{}}
	variables := probe.loadVariables(options.LookupEnv, resolvePath(".", dir), probe.listEnvFileFlags())
	if list, _ := variables("COMPOSE_FILE"); list != "" {
		separator, _ := variables("COMPOSE_PATH_SEPARATOR")
		paths := strings.Split(list, cmp.Or(separator, string(os.PathListSeparator)))
		for i, path := range paths {
			if !filepath.IsAbs(path) {
				paths[i] = filepath.Join(dir, path)
			}
		}
		return paths, nil
	}
	path, found := findFirstFile(listPaths(dir, mainFileNames))
	if !found {
		return nil, fmt.Errorf("directory %s has no compose.yaml or docker-compose.yml", dir)
	}
	return append([]string{path}, FindOverrideFiles(path)...), nil
}

// ListOverrideCandidates returns the paths at which the main file at mainPath can have an override file. Only a file with a
// default name has any.
func ListOverrideCandidates(mainPath string) []string {
	if !slices.Contains(strings.Fields(mainFileNames), filepath.Base(mainPath)) {
		return nil
	}
	return listPaths(filepath.Dir(mainPath), overrideFileNames)
}

// FindOverrideFiles returns the first of ListOverrideCandidates that exists, if any.
func FindOverrideFiles(mainPath string) []string {
	if path, found := findFirstFile(ListOverrideCandidates(mainPath)); found {
		return []string{path}
	}
	return nil
}

func listPaths(dir, names string) []string {
	var paths []string
	for name := range strings.FieldsSeq(names) {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

func findFirstFile(paths []string) (string, bool) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			return path, true
		}
	}
	return "", false
}
