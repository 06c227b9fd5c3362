// Package gpg creates keys and signatures with the gpg program. Each key has its own home directory, and no network is
// used.
package gpg

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Key is a secret key. If gpg fails, its methods stop the test that created it.
type Key struct {
	// Fingerprint is the fingerprint of the primary key, in upper-case hex.
	Fingerprint string
	t           testing.TB
	home        string
}

// Options configures a key. The zero value is an Ed25519 signing key that is created now and never expires.
type Options struct {
	// Algorithm, Usage and Expires are arguments of gpg --quick-generate-key.
	Algorithm, Usage, Expires string
	// Created is the argument of gpg --faked-system-time.
	Created string
}

// New creates a key with default options for a userID such as "Ops <ops@example.com>".
func New(t testing.TB, userID string) *Key {
	t.Helper()
	return NewWithOptions(t, userID, Options{})
}

// NewWithOptions creates a key for userID.
func NewWithOptions(t testing.TB, userID string, opts Options) *Key {
	t.Helper()
	home, err := os.MkdirTemp("", "gpg") // t.TempDir can be too long for the agent's socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = exec.Command("gpgconf", "--homedir", home, "--kill", "gpg-agent").Run()
		_ = os.RemoveAll(home)
	})
	k := &Key{t: t, home: home}
	k.Fingerprint = k.generateKey("--quick-generate-key", userID, opts)
	return k
}

// AddSubkey adds a subkey, which gpg uses for later signatures.
func (k *Key) AddSubkey(opts Options) {
	k.t.Helper()
	k.generateKey("--quick-add-key", k.Fingerprint, opts)
}

func (k *Key) generateKey(command, subject string, opts Options) (fingerprint string) {
	k.t.Helper()
	args := []string{"--status-fd", "1"}
	if opts.Created != "" {
		args = append(args, "--faked-system-time", opts.Created)
	}
	args = append(args, command, subject, cmp.Or(opts.Algorithm, "ed25519"), cmp.Or(opts.Usage, "sign"), cmp.Or(opts.Expires, "never"))
	status := k.Run("", args...)
	match := regexp.MustCompile(`KEY_CREATED . ([0-9A-F]+)`).FindStringSubmatch(status)
	if match == nil {
		k.t.Fatalf("no KEY_CREATED line in gpg status output: %s", status)
	}
	return match[1]
}

// Run runs gpg with the key's home directory, and returns its standard output.
func (k *Key) Run(stdin string, args ...string) string {
	k.t.Helper()
	commonArgs := []string{
		"--homedir", k.home, "--batch", "--disable-dirmngr", "--trust-model", "always", "--pinentry-mode", "loopback", "--passphrase", "",
	}
	cmd := exec.Command("gpg", append(commonArgs, args...)...)
	var stderr bytes.Buffer
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		k.t.Fatalf("gpg %q: %v\n%s", args, err, &stderr)
	}
	return string(out)
}

// Clearsign returns text with a cleartext signature.
func (k *Key) Clearsign(text string, args ...string) string {
	k.t.Helper()
	return k.Run(text, append(args, "--clearsign")...)
}

// DetachSign returns a detached signature of data, which is binary unless args contains --armor.
func (k *Key) DetachSign(data string, args ...string) string {
	k.t.Helper()
	return k.Run(data, append(args, "--detach-sign")...)
}

// Export returns the public key, which is binary unless args contains --armor.
func (k *Key) Export(args ...string) string {
	k.t.Helper()
	return k.Run("", append(args, "--export")...)
}

// ReadRevocationCertificate returns the revocation certificate that gpg generated with the key.
func (k *Key) ReadRevocationCertificate() string {
	k.t.Helper()
	data, err := os.ReadFile(filepath.Join(k.home, "openpgp-revocs.d", k.Fingerprint+".rev"))
	if err != nil {
		k.t.Fatal(err)
	}
	return strings.Replace(string(data), ":-----BEGIN", "-----BEGIN", 1)
}

// Revoke revokes the primary key. The key cannot sign afterward.
func (k *Key) Revoke() {
	k.t.Helper()
	k.Run(k.ReadRevocationCertificate(), "--import")
}

// WriteKeyring writes the public keys to a temporary file, and returns its path.
func WriteKeyring(t testing.TB, keys ...*Key) string {
	t.Helper()
	var keyring []byte
	for _, k := range keys {
		keyring = append(keyring, k.Export()...)
	}
	path := filepath.Join(t.TempDir(), "keyring.gpg")
	if err := os.WriteFile(path, keyring, 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}
