package gpg

// GetHomeDir returns the value of GNUPGHOME with which another program signs with the key.
func (k *Key) GetHomeDir() string { return k.home }
