package home

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/executable"
	"berth/internal/pod"
)

const (
	defaultEntryPoint = "bin/launch"
	maxProcesses      = 256
)

// listEntryPoints returns the executables of a launchable, as slash-separated paths relative to the directory install.
func listEntryPoints(container *pod.Container, install string) ([]string, error) {
	root, err := os.OpenRoot(install)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	declared := container.Launchable.EntryPoints
	if len(declared) == 0 {
		if _, _, err := executable.Find(filepath.Join(install, defaultEntryPoint)); errors.Is(err, fs.ErrNotExist) {
			return nil, checkNestedRoot(root)
		}
		declared = []string{defaultEntryPoint}
	}
	var all []string
	for _, entry := range declared {
		programs, err := listPrograms(root, path.Clean(entry))
		if err != nil {
			return nil, errdefs.Permanent(fmt.Errorf("entry point %q: %w", entry, err))
		}
		for _, program := range programs {
			if !slices.Contains(all, program) {
				all = append(all, program)
			}
			if len(all) > maxProcesses {
				return nil, errdefs.Permanent(fmt.Errorf("more than %d entry points", maxProcesses))
			}
		}
	}
	return all, nil
}

// checkNestedRoot rejects an archive whose bin/launch is inside a single top-level directory. Such an archive would
// otherwise deploy without running any process.
func checkNestedRoot(root *os.Root) error {
	top, _ := listDir(root, ".") // listDir fails if there are too many entries, which is not the nested case.
	if len(top) != 1 {
		return nil
	}
	if _, _, err := executable.Find(filepath.Join(root.Name(), top[0], defaultEntryPoint)); err != nil {
		return nil
	}
	return errdefs.Permanent(fmt.Errorf("the artifact has %q instead of %s; create the archive from inside that directory with tar -C",
		path.Join(top[0], defaultEntryPoint), defaultEntryPoint))
}

func listPrograms(root *os.Root, entry string) ([]string, error) {
	if !filepath.IsLocal(entry) {
		return nil, errors.New("must be a relative path inside the artifact")
	}
	entryPath := filepath.Join(root.Name(), entry)
	found, info, err := executable.Find(entryPath)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errors.New("no such file in the artifact")
	case err != nil:
		return nil, err
	case executable.IsExecutable(info):
		return []string{entry + strings.TrimPrefix(found, entryPath)}, nil
	case !info.IsDir():
		return nil, errors.New("file is not executable; " + executable.NotExecutableHint)
	}
	names, err := listDir(root, entry)
	if err != nil {
		return nil, err
	}
	var programs []string
	for _, name := range names {
		info, err := os.Stat(filepath.Join(entryPath, name))
		switch {
		case strings.HasPrefix(name, ".") || err == nil && info.IsDir():
		case err != nil:
			return nil, err
		case !executable.IsExecutable(info):
			return nil, fmt.Errorf("%q is not executable; %s, or remove it from the directory", name, executable.NotExecutableHint)
		default:
			programs = append(programs, path.Join(entry, name))
		}
	}
	return programs, nil
}

// deriveProcessNames returns a unique name for each of programs: its base name or, on a collision, its whole path.
func deriveProcessNames(programs []string) []string {
	names := make([]string, len(programs))
	for i, program := range programs {
		name := sanitizeFileName(path.Base(program))
		collides := func(other string) bool { return other != program && sanitizeFileName(path.Base(other)) == name }
		if slices.ContainsFunc(programs, collides) {
			name = sanitizeFileName(strings.ReplaceAll(program, "/", "__"))
		}
		if slices.Contains(names, name) {
			name += "-" + pod.ComputeHash(program).Short()
		}
		names[i] = name
	}
	return names
}
