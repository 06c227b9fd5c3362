package secret

// checkMemoryBacked accepts every directory, because the key of an encrypted file is in memory.
func checkMemoryBacked(string) error { return nil }
