package bootcipher

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/windows"
)

const (
	// header starts encrypted content. The protected AES key follows it, and then the output of AES-GCM.
	header = "berth-encrypted-1\n"
	// keySize is a multiple of CRYPTPROTECTMEMORY_BLOCK_SIZE.
	keySize = 32
	// crossProcess is CRYPTPROTECTMEMORY_CROSS_PROCESS. An elevated agent and its supervisor can be in different logon sessions,
	// so the file's ACL, not the key, keeps other users out.
	crossProcess = 1
)

// Encrypt returns content that any process of this machine can pass to Decrypt until the next boot.
func Encrypt(plaintext []byte) ([]byte, error) {
	key := make([]byte, keySize)
	_, _ = rand.Read(key) // crypto/rand.Read never fails
	aead, err := newAEAD(key)
	if err != nil {
		return nil, err
	}
	if err := transformKey("CryptProtectMemory", key); err != nil {
		return nil, err
	}
	return aead.Seal(slices.Concat([]byte(header), key), nil, plaintext, nil), nil
}

// Decrypt reverses Encrypt. It returns content that is not encrypted as it is.
func Decrypt(content []byte) ([]byte, error) {
	body, isEncrypted := bytes.CutPrefix(content, []byte(header))
	if !isEncrypted {
		return content, nil
	}
	if len(body) < keySize {
		return nil, errors.New("the encrypted content is truncated")
	}
	key := slices.Clone(body[:keySize])
	if err := transformKey("CryptUnprotectMemory", key); err != nil {
		return nil, err
	}
	aead, err := newAEAD(key)
	if err != nil {
		return nil, err
	}
	plaintext, err := aead.Open(nil, nil, body[keySize:], nil)
	if err != nil {
		return nil, fmt.Errorf("the encrypted content is corrupt or from an earlier boot: %w", err)
	}
	return plaintext, nil
}

func newAEAD(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// transformKey encrypts or decrypts key in place with the named function of crypt32.dll.
func transformKey(functionName string, key []byte) error {
	function := windows.NewLazySystemDLL("crypt32.dll").NewProc(functionName)
	if ok, _, err := function.Call(uintptr(unsafe.Pointer(&key[0])), uintptr(len(key)), crossProcess); ok == 0 {
		return fmt.Errorf("%s: %w", functionName, err)
	}
	return nil
}
