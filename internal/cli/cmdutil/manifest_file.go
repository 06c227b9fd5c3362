package cmdutil

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"berth/internal/cli/bundle"
	"berth/internal/cli/output"
	"berth/internal/intent/manifest"
	"berth/internal/pod"
	"berth/internal/resource/trust"
)

// ReadFile returns the bytes of the file at path, or of stdin if path is "-". It stops after one more than manifest.MaxSize,
// which manifest.Read rejects.
func ReadFile(stdin io.Reader, path string) (string, error) {
	reader := stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		reader = file
	}
	data, err := io.ReadAll(io.LimitReader(reader, manifest.MaxSize+1))
	return string(data), err
}

// ManifestFile is a manifest that has been read in the same way as the agent reads it.
type ManifestFile struct {
	manifest.File
	// DisplayName is the escaped path, or "standard input".
	DisplayName string
	// Signed reports whether Content has a signature. The signature is not verified.
	Signed bool
	// Bundle is nil except for a Compose file. Its secrets are not stored yet, so Content cannot be deployed if it has any.
	Bundle *bundle.Bundle
	// MergedFiles are the override files of a Compose file.
	MergedFiles []string
}

// ParseManifest parses data, the bytes of the file displayName. Like manifest.Read, it returns a partial result with an error.
func ParseManifest(displayName, key, data string) (ManifestFile, error) {
	file, err := readManifest(displayName, key, data)
	if err != nil {
		return file, file.NewValidationError(err)
	}
	return file, nil
}

func readManifest(displayName, key, data string) (file ManifestFile, err error) {
	file.DisplayName = output.EscapeControlChars(displayName)
	file.File, err = manifest.Read(key, data, func(content string) (text string, err error) {
		text, file.Signed, err = trust.StripSignature(content)
		return text, err
	})
	return file, err
}

// ListSpecs returns the spec of the pod, or of each pod of the application.
func (f ManifestFile) ListSpecs() []pod.Spec {
	if len(f.Members) == 0 {
		return []pod.Spec{f.Spec}
	}
	var specs []pod.Spec
	for _, member := range f.Members {
		specs = append(specs, member.Spec)
	}
	return specs
}

// PrintMergedFiles names the files that were merged into f on standard error, because an override file is found without a flag.
func (f ManifestFile) PrintMergedFiles(cmd *cobra.Command) {
	for _, path := range f.MergedFiles {
		cmd.PrintErrln("merging", output.EscapeControlChars(path))
	}
}

// FormatMemberStrategies returns the name of each member followed by its indented lines, with output.StrategyCaveat only once.
func FormatMemberStrategies(members []manifest.Member, listLines func(pod.Spec) []string) []string {
	var lines, caveat []string
	for _, member := range members {
		lines = append(lines, "pod "+string(member.Name))
		for _, line := range listLines(member.Spec) {
			if line == output.StrategyCaveat {
				caveat = []string{line}
			} else {
				lines = append(lines, "  "+line)
			}
		}
	}
	return append(lines, caveat...)
}

// RequireName returns an error if neither the manifest nor the caller of Load names the pod. Deploying two such
// manifests would make the second replace the first.
func (f ManifestFile) RequireName() error {
	if !f.HasDefaultKey {
		return nil
	}
	if len(f.Members) > 0 {
		return NewUsageError(fmt.Errorf("%s does not name its application: pass --key %sNAME", f.DisplayName, pod.KeyApplicationPrefix))
	}
	return NewUsageError(fmt.Errorf("%s has no name: set metadata.name, or pass --key %sNAME (--key %s updates a pod that was deployed "+
		"without a name)", f.DisplayName, pod.KeyPodPrefix, f.Key))
}

// NewValidationError returns an error that names the file and lists the lines of cause, indented.
func (f ManifestFile) NewValidationError(cause error) error {
	return fmt.Errorf("%s is not valid:\n  %s", f.DisplayName, strings.ReplaceAll(cause.Error(), "\n", "\n  "))
}
