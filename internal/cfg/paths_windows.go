package cfg

import (
	"cmp"
	"os"
	"path/filepath"
)

func getPlatformStateDir() string {
	return filepath.Join(cmp.Or(os.Getenv("ProgramData"), `C:\ProgramData`), "Berth")
}

// configDir is not under ProgramData, where any user may create files: the config names programs that run as SYSTEM.
func configDir() string {
	return filepath.Join(cmp.Or(os.Getenv("ProgramFiles"), `C:\Program Files`), "Berth")
}

func defaultPaths() []string { return []string{filepath.Join(configDir(), "berth.cfg")} }
