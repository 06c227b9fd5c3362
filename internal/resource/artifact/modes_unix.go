//go:build unix

package artifact

const groupOtherWriteBits = 0o022
