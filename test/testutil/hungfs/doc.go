// Package hungfs mounts a FUSE filesystem whose daemon never answers.
package hungfs
