package install

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"berth/internal/cfg"
	"berth/internal/platform/fsutil"
)

// Flags contains the command line flags of the installed agent.
type Flags = cfg.Installed

func formatArgs(flags Flags) []string {
	var args []string
	if flags.Config != "" {
		args = append(args, "--config="+flags.Config)
	}
	if flags.StateDir != "" {
		args = append(args, "--state-dir="+flags.StateDir)
	}
	return args
}

// Load returns the Installation of the executable at binaryPath. An empty field in flags takes the value that the previous
// Install saved, also if that was of a copy in another directory, so that an upgrade preserves it. Changing the state
// directory is an error.
func Load(binaryPath string, flags Flags, output io.Writer) (Installation, error) {
	if !isAdministrator() {
		return Installation{}, errors.New("run this as root or an administrator")
	}
	binaryPath, err := filepath.EvalSymlinks(binaryPath)
	if err != nil {
		return Installation{}, err
	}
	for _, path := range []*string{&flags.Config, &flags.StateDir} {
		if *path == "" {
			continue
		}
		*path, err = filepath.Abs(*path)
		if err != nil {
			return Installation{}, err
		}
	}
	installation := Installation{Binary: binaryPath, Flags: flags, Output: output, otherBinary: findOtherCopy(binaryPath)}
	saved, err := fsutil.ReadJSON[Flags](getFlagsPath(cmp.Or(installation.otherBinary, binaryPath)))
	if errors.Is(err, fs.ErrNotExist) {
		return installation, nil
	} else if err != nil {
		return Installation{}, err
	}
	installation.Flags = Flags{
		Config: cmp.Or(flags.Config, saved.Config), StateDir: cmp.Or(flags.StateDir, saved.StateDir), StateMount: saved.StateMount,
	}
	if installation.Flags.EffectiveStateDir() != saved.EffectiveStateDir() {
		return Installation{}, fmt.Errorf("the installed agent uses the state directory %s, whose pods would be orphaned; "+
			"run `service uninstall` without --state-dir first", saved.EffectiveStateDir())
	}
	return installation, nil
}

func getFlagsPath(binaryPath string) string {
	return filepath.Join(filepath.Dir(binaryPath), cfg.InstalledFileName)
}

func (in Installation) saveFlags() error {
	data, err := json.Marshal(in.Flags)
	if err != nil {
		return err
	}
	return fsutil.WriteFileDurable(getFlagsPath(in.Binary), data, 0o644)
}

// deleteSavedFlags deletes the saved flags of the executable at binaryPath, and the link to them.
func deleteSavedFlags(binaryPath string) error {
	flagsPath := getFlagsPath(binaryPath)
	if target, err := os.Readlink(cfg.InstalledLinkPath()); err == nil && target == flagsPath {
		if err := os.Remove(cfg.InstalledLinkPath()); err != nil {
			return err
		}
	}
	return fsutil.RemoveAll(flagsPath)
}
