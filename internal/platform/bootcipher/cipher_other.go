//go:build !windows

package bootcipher

// Encrypt returns plaintext.
func Encrypt(plaintext []byte) ([]byte, error) { return plaintext, nil }

// Decrypt returns content.
func Decrypt(content []byte) ([]byte, error) { return content, nil }
