package process

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// ErrEmptyArgv means that a command names no program.
var ErrEmptyArgv = errors.New("the command is empty")

// WithArgv returns a copy of c that runs argv. It resolves argv[0] in c.Dir and then, for a bare name, in the PATH of c.Env.
// If it finds no executable, it returns the command with the first candidate, and an error.
func (c Command) WithArgv(argv []string) (Command, error) {
	if len(argv) == 0 {
		c.Argv = []string{""} // starting it fails
		return c, ErrEmptyArgv
	}
	candidates := c.listCandidatePaths(argv[0])
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			c.Argv = slices.Concat([]string{path}, argv[1:])
			return c, nil
		}
	}
	c.Argv = slices.Concat(candidates[:1], argv[1:])
	return c, fmt.Errorf("no executable file %q", argv[0])
}

func (c Command) listCandidatePaths(program string) []string {
	candidates := []string{c.resolvePath(program)}
	if filepath.Base(program) != program {
		return candidates
	}
	for _, entry := range c.Env {
		if name, value, _ := strings.Cut(entry, "="); strings.EqualFold(name, "PATH") {
			for _, dir := range filepath.SplitList(value) {
				candidates = append(candidates, filepath.Join(c.resolvePath(dir), program))
			}
		}
	}
	return candidates
}

func (c Command) resolvePath(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.Dir, path)
}

// CheckExecutable returns an error unless path is an executable file.
func CheckExecutable(path string) error {
	_, err := exec.LookPath(path)
	return err
}
