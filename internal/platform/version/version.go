// Package version provides the version of this build.
package version

// version is set with the linker's -X flag.
var version = "dev"

// String returns the version, such as "1.2.0".
func String() string { return version }
