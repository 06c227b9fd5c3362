// Package bootcipher encrypts the files of the run directory that contain secrets, on Windows, where that directory is on
// disk. The key exists only in the kernel's memory, so neither a copy of the disk nor a later boot can decrypt them.
// On other systems the run directory is in memory, and its functions return their input.
package bootcipher
