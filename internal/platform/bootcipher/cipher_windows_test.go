package bootcipher

import (
	"bytes"
	"slices"
	"testing"

	"berth/test/testutil"
)

func TestEncrypt_RoundTripsAndDetectsDamage(t *testing.T) {
	plaintext := []byte(`{"env":["PASSWORD=hunter2"]}`)
	content := testutil.MustGet(Encrypt(plaintext))
	if bytes.Contains(content, []byte("hunter2")) {
		t.Errorf("the encrypted content %q contains the plaintext", content)
	}
	for _, input := range [][]byte{content, plaintext} {
		if actual, err := Decrypt(input); err != nil || !bytes.Equal(actual, plaintext) {
			t.Errorf("Decrypt(%q) = %q, %v; expected %q", input, actual, err, plaintext)
		}
	}
	for index := len(header); index < len(content); index++ {
		damaged := slices.Clone(content)
		damaged[index] ^= 1
		_, damagedErr := Decrypt(damaged)
		_, truncatedErr := Decrypt(content[:index])
		if damagedErr == nil || truncatedErr == nil {
			t.Errorf("byte %d: a flipped bit gave %v and truncation gave %v; expected two errors", index, damagedErr, truncatedErr)
		}
	}
}
