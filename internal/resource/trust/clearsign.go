package trust

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/ProtonMail/go-crypto/openpgp/clearsign"

	"berth/internal/platform/errdefs"
)

const clearsignHeader = "-----BEGIN PGP SIGNED MESSAGE-----"

// StripSignature returns the text of a clearsigned value without verifying it. An unsigned value is returned unchanged.
func StripSignature(value string) (text string, signed bool, err error) {
	block, err := decodeClearsigned(value)
	if err != nil {
		return "", true, err
	}
	if block == nil {
		return value, false, nil
	}
	return extractSignedText(block), true, nil
}

// VerifyManifest verifies the clearsigned value against the keyring and returns only the signed text. If no keyring is
// configured, it behaves like StripSignature.
func (p *Policy) VerifyManifest(value string) (text string, signer Signer, err error) {
	state := p.loadSnapshot()
	if state.err != nil {
		return "", Signer{}, state.err
	}
	if state.keys == nil {
		text, _, err = StripSignature(value)
		return text, Signer{}, err
	}
	block, err := decodeClearsigned(value)
	if err != nil {
		return "", Signer{}, err
	}
	if block == nil {
		return "", Signer{}, errdefs.Permanent(errors.New("the manifest is not signed, and this VM requires a signature; use `gpg --clearsign`"))
	}
	signatures, err := io.ReadAll(block.ArmoredSignature.Body)
	if err != nil {
		return "", Signer{}, errdefs.Permanent(fmt.Errorf("unreadable signature: %w", err))
	}
	signer, err = state.keys.verifySignature(bytes.NewReader(block.Bytes), signatures)
	if err != nil {
		return "", Signer{}, errdefs.Permanent(err)
	}
	return extractSignedText(block), signer, nil
}

// decodeClearsigned parses value as exactly one clearsigned message. It returns nil if value is not clearsigned.
func decodeClearsigned(value string) (*clearsign.Block, error) {
	value = strings.TrimPrefix(value, "\ufeff")
	trimmed := strings.TrimSpace(value)
	if !strings.HasPrefix(trimmed, clearsignHeader) {
		if strings.Contains(value, "\n"+clearsignHeader) {
			return nil, errdefs.Permanent(errors.New("unexpected text before the signed message; remove it or sign it too"))
		}
		return nil, nil
	}
	block, rest := clearsign.Decode([]byte(trimmed))
	switch {
	case block == nil:
		return nil, errdefs.Permanent(errors.New("the signed message is corrupt or truncated; use the output of `gpg --clearsign` unchanged"))
	case len(rest) > 0:
		return nil, errdefs.Permanent(errors.New("unexpected text after the signature; remove it or sign it too"))
	}
	return block, nil
}

// extractSignedText appends the final newline, as gpg does, because it is significant in a YAML block scalar.
func extractSignedText(block *clearsign.Block) string { return string(block.Plaintext) + "\n" }
