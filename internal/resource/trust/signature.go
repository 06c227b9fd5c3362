package trust

import (
	"bytes"
	"crypto"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"berth/internal/platform/errdefs"
)

const minRSABits = 2048

// Signer identifies the key that signed a manifest. It is the zero value if no keyring is configured.
type Signer struct {
	// Fingerprint is the fingerprint of the primary key in uppercase hex.
	Fingerprint string
	// Emails are the self-signed, unrevoked addresses of the key, lowercase and sorted.
	Emails []string
}

// String formats the signer for error messages.
func (s Signer) String() string {
	if len(s.Emails) == 0 {
		return "key " + s.Fingerprint
	}
	return fmt.Sprintf("key %s %q", s.Fingerprint, s.Emails)
}

// VerifyArtifact verifies a detached signature, armored or binary, against the artifact keyring. It may return before it
// has read signed to EOF.
func (p *Policy) VerifyArtifact(signed io.Reader, signature []byte) error {
	state := p.loadSnapshot()
	if state.err != nil {
		return state.err
	}
	return state.artifactKeys.verifyDetached(signed, signature)
}

// VerifyDigests verifies the detached signature of a digest file against the manifest keyring.
func (p *Policy) VerifyDigests(digests, signature []byte) error {
	state := p.loadSnapshot()
	if state.err != nil {
		return state.err
	}
	return state.keys.verifyDetached(bytes.NewReader(digests), signature)
}

func (ring keyring) verifyDetached(signed io.Reader, signature []byte) error {
	blocks, err := decodeArmor(signature)
	if err != nil {
		return errdefs.Permanent(fmt.Errorf("unreadable signature: %w", err))
	}
	_, err = ring.verifySignature(signed, bytes.Join(blocks, nil))
	return errdefs.Permanent(err)
}

// verifySignature verifies the first packet in signatures whose issuer is in ring.
func (ring keyring) verifySignature(signed io.Reader, signatures []byte) (Signer, error) {
	sig, key, err := ring.findSignature(signatures)
	if err != nil {
		return Signer{}, err
	}
	// The signer's clock may be ahead. Using the later time is safe, because it can only cause more keys to be expired.
	now := time.Now()
	if sig.CreationTime.After(now) {
		now = sig.CreationTime
	}
	signer := Signer{Fingerprint: formatFingerprint(key.Entity), Emails: listEmails(key.Entity, now)}
	if err := checkStrength(sig, key); err != nil {
		return Signer{}, fmt.Errorf("signed by %v: %w", signer, err)
	}
	config := &packet.Config{Time: func() time.Time { return now }}
	_, _, err = openpgp.VerifyDetachedSignature(openpgp.EntityList{key.Entity}, signed, bytes.NewReader(signatures), config)
	_, mismatch := errors.AsType[pgperrors.SignatureError](err)
	switch {
	case len(key.Entity.Revocations)+len(key.Revocations) > 0 || errors.Is(err, pgperrors.ErrKeyRevoked):
		return Signer{}, fmt.Errorf("signed by %v, which is revoked", signer)
	case errors.Is(err, pgperrors.ErrKeyExpired):
		return Signer{}, fmt.Errorf("signed by %v, which has expired", signer)
	case errors.Is(err, pgperrors.ErrSignatureExpired):
		return Signer{}, fmt.Errorf("the signature by %v has expired", signer)
	case mismatch:
		return Signer{}, fmt.Errorf("the signature by %v does not match the contents: %w", signer, err)
	case err != nil:
		return Signer{}, fmt.Errorf("check the signature by %v: %w", signer, err)
	}
	return signer, nil
}

func (ring keyring) findSignature(signatures []byte) (*packet.Signature, openpgp.Key, error) {
	notFoundErr := errors.New("unreadable signature: no signature packet")
	for packets := packet.NewReader(bytes.NewReader(signatures)); ; {
		p, err := packets.Next()
		if errors.Is(err, io.EOF) {
			return nil, openpgp.Key{}, notFoundErr
		} else if err != nil {
			return nil, openpgp.Key{}, fmt.Errorf("unreadable signature: %w", err)
		}
		sig, ok := p.(*packet.Signature)
		if !ok || sig.IssuerKeyId == nil {
			return nil, openpgp.Key{}, errors.New("unreadable signature: create it with `gpg --clearsign` or `gpg --detach-sign`")
		}
		if keys := openpgp.EntityList(ring).KeysByIdUsage(*sig.IssuerKeyId, packet.KeyFlagSign); len(keys) > 0 {
			return sig, keys[0], nil
		}
		notFoundErr = fmt.Errorf("signed by key %016X, which is not a signing key in this VM's keyring", *sig.IssuerKeyId)
	}
}

func checkStrength(sig *packet.Signature, key openpgp.Key) error {
	if !slices.Contains([]crypto.Hash{crypto.SHA256, crypto.SHA384, crypto.SHA512, crypto.SHA3_256, crypto.SHA3_512}, sig.Hash) {
		return fmt.Errorf("the hash %v is too weak; sign with --digest-algo SHA256", sig.Hash)
	}
	if self, _ := key.Entity.PrimarySelfSignature(); self == nil {
		return errors.New("the key has no valid self-signature")
	}
	for _, public := range []*packet.PublicKey{key.Entity.PrimaryKey, key.PublicKey} {
		bits, _ := public.BitLength() // 0 on error, which fails the RSA check
		rsa := public.PubKeyAlgo == packet.PubKeyAlgoRSA || public.PubKeyAlgo == packet.PubKeyAlgoRSASignOnly
		if public.PubKeyAlgo == packet.PubKeyAlgoDSA || rsa && bits < minRSABits {
			return fmt.Errorf("the key is too weak; use Ed25519, ECDSA or RSA of at least %d bits", minRSABits)
		}
	}
	return nil
}

func listEmails(key *openpgp.Entity, now time.Time) []string {
	var found []string
	for _, id := range key.Identities {
		if id.SelfSignature == nil || id.SelfSignature.SigExpired(now) || len(id.Revocations) > 0 {
			continue
		}
		email := id.UserId.Email
		if email == "" && !strings.Contains(id.Name, " ") {
			email = id.Name // gpg omits the angle brackets if the user ID is only an address
		}
		if strings.Contains(email, "@") {
			found = append(found, strings.ToLower(email))
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
