package run

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/docker/cli/pkg/kvfile"
	"github.com/spf13/pflag"

	"berth/internal/cli/cmdutil"
	"berth/internal/intent/manifest/yamlnode"
)

type envFlags struct{ variables, files, secrets []string }

func (f *envFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&f.variables, "env", "e", nil, "set the variable `NAME=VALUE`; NAME alone copies it from this shell")
	flags.StringArrayVar(&f.files, "env-file", nil, "read variables from this local `FILE`")
	flags.StringArrayVar(&f.secrets, "secret-env", nil, "set a variable from Secret Manager, as `NAME=SECRET[:VERSION]`")
}

// applyTo applies the files first, because a flag overrides a file in any order.
func (f *envFlags) applyTo(b *podBuilder) error {
	err := applyEach("env-file", f.files, func(path string) error {
		entries, err := readKeyValueFile(path, os.LookupEnv)
		return errors.Join(err, b.setVariables(entries))
	})
	if variablesErr := b.setVariables(f.variables); variablesErr != nil {
		err = errors.Join(err, fmt.Errorf("--env: %w", variablesErr))
	}
	return errors.Join(err, applyEach("secret-env", f.secrets, b.setSecretVariable))
}

// setVariables sets each NAME=VALUE. NAME alone has the value that it has in this process, or is omitted. An error does
// not quote the entry, which may be a secret.
func (b *podBuilder) setVariables(entries []string) error {
	for _, entry := range entries {
		name, value, hasValue := strings.Cut(entry, "=")
		if name == "" {
			return errors.New("a variable has no name")
		}
		if !hasValue {
			value, hasValue = os.LookupEnv(name)
		}
		if hasValue {
			b.setLiteralVariable(name, value)
		} else {
			b.addWarning("the variable %s is omitted, because it is not set here", name)
		}
	}
	return nil
}

func (b *podBuilder) setSecretVariable(entry string) error {
	name, secretName, _ := strings.Cut(entry, "=")
	if name == "" || secretName == "" {
		return errors.New("expected NAME=SECRET or NAME=SECRET:VERSION")
	}
	// A key that is a version selects the whole payload of that version.
	var version string
	if before, after, ok := strings.Cut(secretName, "/versions/"); ok {
		secretName = before
		version = after
	} else if i := strings.LastIndexAny(secretName, ":/"); i >= 0 && secretName[i] == ':' {
		version = secretName[i+1:]
		secretName = secretName[:i]
	}
	if version != "latest" && strings.Trim(version, "0123456789") != "" {
		return errors.New("VERSION must be a number or latest")
	}
	reference := secretKeyRef{Name: text(secretName), Key: text(cmp.Or(version, "latest"))}
	b.setVariable(envVar{Name: text(name), ValueFrom: envVarSource{SecretKeyRef: reference}})
	return nil
}

// readKeyValueFile returns the KEY=VALUE entries of a file in the format of Docker's --env-file. lookupValue, which may be
// nil, supplies the value for a line that has only a key.
func readKeyValueFile(path string, lookupValue func(key string) (string, bool)) ([]string, error) {
	data, err := cmdutil.ReadFile(os.Stdin, path)
	if err != nil {
		return nil, err
	}
	content, err := yamlnode.DecodeText(data)
	if err != nil {
		return nil, err
	}
	// A file whose lines end in CR would otherwise be one line.
	content = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(content)
	return kvfile.ParseFromReader(strings.NewReader(content), lookupValue)
}
