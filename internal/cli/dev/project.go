package dev

import (
	"fmt"
	"os"
	"path/filepath"

	"berth/internal/cfg"
	"berth/internal/cli/bundle"
	"berth/internal/cli/cmdutil"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// projectLoader reads Compose projects, and keeps their secrets out of the metadata server.
type projectLoader struct {
	flags   cmdutil.ProjectFlags
	secrets secretStore
}

// loadContent returns the bytes of file or, for a Compose project, its value. An invalid project is an error, because the agent
// would report the lines of the value and not those of the project's files.
func (l *projectLoader) loadContent(file *syncedFile) (string, error) {
	paths, err := l.flags.ListFiles(file.displayName)
	if err != nil {
		return "", err
	}
	file.mainPath = paths[0]
	data, err := cmdutil.ReadFile(nil, getAbsolutePath(paths[0]))
	text, _ := yamlnode.DecodeText(data) // computeKeyAndValue reports the error
	if err != nil || data == "" || file.project == nil && !bundle.IsCompose(text) {
		return data, err
	}
	loaded, err := l.flags.Parse(paths, getKeyFromFileName(file.path), data)
	if loaded.Bundle != nil {
		file.inputPaths = loaded.Bundle.InputPaths
		for _, path := range append(bundle.ListOverrideCandidates(paths[0]), paths...) {
			file.inputPaths = append(file.inputPaths, getAbsolutePath(path))
		}
	}
	switch {
	case err != nil:
		return "", err
	case loaded.Bundle == nil:
		file.project = nil
		return data, nil
	}
	versionNames, err := l.secrets.addVersions(loaded.Bundle.Secrets)
	if err != nil {
		return "", fmt.Errorf("store the secrets of %s: %w", loaded.DisplayName, err)
	}
	file.project = &loaded
	return bundle.BindSecrets(loaded.Content, versionNames), nil
}

// getAbsolutePath returns "" if the working directory is unknown.
func getAbsolutePath(path string) string {
	absolutePath, _ := filepath.Abs(path)
	return absolutePath
}

// selectProjectStateDir returns the state directory for the first Compose project among files, which lasts so that its volumes do.
// It returns "" if there is none, or if this user can run no image.
func selectProjectStateDir(files []*syncedFile) string {
	for _, file := range files {
		if name, _ := pod.ApplicationFromKey(file.key); file.project != nil && os.Geteuid() == 0 {
			return filepath.Join(cfg.DefaultStateDir()+"-dev", string(name))
		}
	}
	return ""
}
