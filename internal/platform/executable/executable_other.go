//go:build !windows

package executable

import "io/fs"

// NotExecutableHint tells the user how to make a file executable.
const NotExecutableHint = "give it the execute permission"

func listSuffixes() []string { return nil }

// IsExecutable reports whether info describes a regular file with an execute bit.
func IsExecutable(info fs.FileInfo) bool { return info.Mode().IsRegular() && info.Mode()&0o111 != 0 }

// BuildArgv returns the command line that runs the program at path without arguments.
func BuildArgv(path string) []string { return []string{path} }

// GetBaseEnv returns the variables of Berth's environment that every child process requires.
func GetBaseEnv() []string { return nil }
