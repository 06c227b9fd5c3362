package cmdutil

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"berth/internal/cli/bundle"
	"berth/internal/cli/output"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/internal/resource/trust"
)

// ProjectFlags contains the flags that select the files and the variables of a Compose project. The zero value has the defaults.
type ProjectFlags struct {
	bundle.Options
	// files are the values of --file, except the one that SelectPaths has returned.
	files []string
	// hasFileFlag is set if --file has been given, which disables the search for an override file.
	hasFileFlag bool
}

// ListProjectFlagNames returns the names of the flags that ProjectFlags.AddFlags adds.
func ListProjectFlagNames() []string {
	return []string{"file", "env-file", "profile", "project-name", "inline-env", "verbatim-files"}
}

// AddFlags adds the flags to cmd.
func (f *ProjectFlags) AddFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.files, "file", "f", nil, "Compose: merge this `FILE`, not the override file; may be repeated")
	flags.StringArrayVar(&f.EnvFiles, "env-file", nil, "Compose: read variables from `FILE`, not .env; may be repeated")
	flags.StringSliceVar(&f.Profiles, "profile", nil, "Compose: activate the profile `NAME`; may be repeated")
	flags.StringVarP(&f.ProjectName, "project-name", "p", "", "Compose: the application's `NAME`")
	flags.BoolVar(&f.InlineSecrets, "inline-env", false, "Compose: put passwords in the key, not in Secret Manager")
	flags.BoolVar(&f.VerbatimFiles, "verbatim-files", false, "Compose: keep CRLF and byte order marks in embedded files")
}

// AcceptFiles is FileArgs for a command in which --file can stand for the argument.
func (f *ProjectFlags) AcceptFiles(maxCount int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(f.files) > 0 && len(args) > 1:
			return errors.New("--file applies to one project, so specify at most one other file")
		case len(f.files) > 0:
			return nil
		}
		return FileArgs(maxCount)(cmd, args)
	}
}

// SelectPaths returns args or, if there are none, the first value of --file. Call it once, before Load.
func (f *ProjectFlags) SelectPaths(args []string) []string {
	f.hasFileFlag = len(f.files) > 0
	if len(args) == 0 && f.hasFileFlag {
		args = f.files[:1]
		f.files = f.files[1:]
	}
	return args
}

// FindProjectDir returns the nearest ancestor of the working directory, or that directory, that has a Compose project.
func (f *ProjectFlags) FindProjectDir() (string, error) { return bundle.FindProjectDir(f.getOptions()) }

func (f *ProjectFlags) getOptions() bundle.Options {
	options := f.Options
	options.LookupEnv = os.LookupEnv
	return options
}

// ListFiles returns the main file for path, which may be the directory of a Compose project, followed by those to merge into it.
func (f *ProjectFlags) ListFiles(path string) ([]string, error) {
	paths := append([]string{path}, bundle.FindOverrideFiles(path)...)
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		if paths, err = bundle.FindProjectFiles(path, f.getOptions()); err != nil {
			return nil, err
		}
	}
	if f.hasFileFlag {
		paths = slices.Concat(paths[:1], f.files)
	}
	return paths, nil
}

// Load reads and parses the manifest at path, and the neighbors of a Compose file. If key is empty, it is inferred. Like
// ParseManifest, it returns a partial result with an error.
func (f *ProjectFlags) Load(stdin io.Reader, path, key string) (ManifestFile, error) {
	paths, err := f.ListFiles(path)
	if err != nil {
		return ManifestFile{}, err
	}
	data, err := ReadFile(stdin, paths[0])
	if err != nil {
		return ManifestFile{}, err
	}
	return f.Parse(paths, key, data)
}

// Parse is Load for the result of ListFiles, and the bytes of its first file.
func (f *ProjectFlags) Parse(paths []string, key, data string) (ManifestFile, error) {
	displayName := paths[0]
	if displayName == bundle.StandardInput {
		displayName = "standard input"
	}
	content, _ := yamlnode.DecodeText(data) // ParseManifest reports both errors
	text, isSigned, _ := trust.StripSignature(content)
	name, isApplication := pod.ApplicationFromKey(key)
	if !bundle.IsCompose(text) || key != "" && !isApplication {
		file, err := ParseManifest(displayName, key, data)
		if err == nil && (len(f.files)+len(f.EnvFiles)+len(f.Profiles) > 0 || f.ProjectName != "") {
			err = NewUsageError(fmt.Errorf("%s is not a Compose file, so --file, --env-file, --profile and --project-name do not apply",
				file.DisplayName))
		}
		return file, err
	}
	if isApplication && cmp.Or(f.ProjectName, string(name)) != string(name) {
		return ManifestFile{}, NewUsageError(fmt.Errorf("--project-name %s contradicts the key %s", f.ProjectName, key))
	}
	options := f.getOptions()
	options.ProjectName = cmp.Or(f.ProjectName, string(name))
	options.OverrideFiles = paths[1:]
	options.IsLocal = options.IsLocal && !isSigned
	project := bundle.Load(paths[0], text, options)
	switch {
	case isSigned && !project.NeedsWorkstation:
		project = &bundle.Bundle{ProjectName: project.ProjectName, Text: content, InputPaths: project.InputPaths}
	case isSigned:
		return ManifestFile{Bundle: project}, fmt.Errorf("%s depends on files or variables that its signature does not cover; "+
			"deploy the unsigned file with --sign KEY", output.EscapeControlChars(displayName))
	}
	file, err := parseBundle(displayName, project)
	file.MergedFiles = options.OverrideFiles
	return file, err
}

// parseBundle parses the value of project, and reports every diagnostic at its position in the project's files.
func parseBundle(displayName string, project *bundle.Bundle) (ManifestFile, error) {
	key := ""
	if project.ProjectName != "" {
		key = pod.KeyApplicationPrefix + project.ProjectName
	}
	file, err := readManifest(displayName, key, project.Text)
	file.Bundle = project
	diagnostics := project.Errors
	if size := project.GetSize(); project.IsGenerated && size > metadata.MaxValueBytes {
		diagnostics = append(diagnostics, project.NewSizeError(size, metadata.MaxValueBytes).Error())
	} else if err != nil {
		diagnostics = append(diagnostics, project.LocateDiagnostics(strings.Split(err.Error(), "\n"))...)
	}
	if len(diagnostics) > 0 {
		return file, file.NewValidationError(errors.New(strings.Join(diagnostics, "\n")))
	}
	file.Warnings = slices.Concat(project.Warnings, project.LocateDiagnostics(file.Warnings))
	return file, nil
}
