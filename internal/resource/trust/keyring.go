package trust

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// keyring is a list of keys with unique fingerprints.
type keyring openpgp.EntityList

func parseKeyring(data []byte) (keyring, error) {
	blocks, err := decodeArmor(data)
	if err != nil {
		return nil, fmt.Errorf("%w; write it with `gpg --export`", err)
	}
	var ring keyring
	keysByFingerprint := map[string]*openpgp.Entity{}
	for _, block := range blocks {
		keys, err := openpgp.ReadKeyRing(bytes.NewReader(block))
		if err != nil {
			return nil, fmt.Errorf("%w; import keys and revocations into gpg, and write the file with `gpg --export`", err)
		}
		for _, key := range keys {
			if existing := keysByFingerprint[formatFingerprint(key)]; existing != nil {
				mergeKey(existing, key)
				continue
			}
			keysByFingerprint[formatFingerprint(key)] = key
			ring = append(ring, key)
		}
	}
	if len(ring) == 0 {
		return nil, errors.New("no key found")
	}
	return ring, nil
}

// decodeArmor returns the packets of each ASCII-armored block in data, or data itself if it is binary.
func decodeArmor(data []byte) ([][]byte, error) {
	const begin = "-----BEGIN PGP "
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	if !utf8.Valid(text) {
		return [][]byte{data}, nil
	}
	var blocks [][]byte
	for _, part := range bytes.Split(text, []byte(begin))[1:] {
		block, err := armor.Decode(bytes.NewReader(append([]byte(begin), part...)))
		if err != nil {
			return nil, fmt.Errorf("invalid armor: %w", err)
		}
		packets, err := io.ReadAll(block.Body)
		if err != nil {
			return nil, fmt.Errorf("invalid armor: %w", err)
		}
		blocks = append(blocks, packets)
	}
	if len(blocks) == 0 {
		return nil, errors.New("no OpenPGP data found")
	}
	return blocks, nil
}

// mergeKey merges other, a second export of the same key, into key, so that an older export cannot mask a revocation.
func mergeKey(key, other *openpgp.Entity) {
	key.Revocations = append(key.Revocations, other.Revocations...)
	key.SelfSignature = selectNewerSignature(key.SelfSignature, other.SelfSignature)
	for name, id := range other.Identities {
		if existing := key.Identities[name]; existing != nil {
			id.Revocations = append(id.Revocations, existing.Revocations...)
			id.SelfSignature = selectNewerSignature(existing.SelfSignature, id.SelfSignature)
		}
		key.Identities[name] = id
	}
	for _, sub := range other.Subkeys {
		i := slices.IndexFunc(key.Subkeys, func(existing openpgp.Subkey) bool {
			return bytes.Equal(existing.PublicKey.Fingerprint, sub.PublicKey.Fingerprint)
		})
		if i < 0 {
			key.Subkeys = append(key.Subkeys, sub)
			continue
		}
		existing := &key.Subkeys[i]
		existing.Revocations = append(existing.Revocations, sub.Revocations...)
		existing.Sig = selectNewerSignature(existing.Sig, sub.Sig)
	}
}

func selectNewerSignature(a, b *packet.Signature) *packet.Signature {
	if a == nil || b != nil && !b.CreationTime.Before(a.CreationTime) {
		return b
	}
	return a
}

func formatFingerprint(key *openpgp.Entity) string {
	return fmt.Sprintf("%X", key.PrimaryKey.Fingerprint)
}
