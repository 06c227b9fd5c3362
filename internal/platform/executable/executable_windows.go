package executable

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// NotExecutableHint tells the user how to make a file executable.
const NotExecutableHint = "end its name with .exe, .cmd, .bat or .ps1"

func listSuffixes() []string { return []string{".exe", ".cmd", ".bat", ".ps1"} }

// IsExecutable reports whether info describes a regular file with an executable suffix.
func IsExecutable(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && slices.Contains(listSuffixes(), strings.ToLower(filepath.Ext(info.Name())))
}

// BuildArgv returns the command line that runs the program at path without arguments.
func BuildArgv(path string) []string {
	if !strings.EqualFold(filepath.Ext(path), ".ps1") {
		return []string{path}
	}
	powershell := filepath.Join(os.Getenv("SystemRoot"), `System32\WindowsPowerShell\v1.0\powershell.exe`)
	return []string{powershell, "-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass", "-File", path}
}

// GetBaseEnv returns the variables of Berth's environment that every child process requires.
func GetBaseEnv() []string {
	var env []string
	for _, name := range []string{
		"SystemRoot", "SystemDrive", "windir", "ComSpec", "PATH", "PATHEXT", "TEMP", "TMP", "ProgramData", "ProgramFiles",
		"USERPROFILE", "APPDATA", "LOCALAPPDATA", "PSModulePath", "COMPUTERNAME",
	} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}
