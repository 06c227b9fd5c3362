package consulnode

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/test/testutil"
	"berth/test/testutil/consul"
)

// Store is a real Consul server, with helpers that edit and assert on its keys.
type Store struct {
	*consul.Agent
	t testing.TB
}

// NewStore starts a server with additional HCL settings.
func NewStore(t testing.TB, settings ...string) Store { return Store{consul.New(t, settings...), t} }

// NewSecureStore starts a server that requires ACL tokens and client certificates.
func NewSecureStore(t testing.TB) Store { return Store{consul.NewSecure(t), t} }

// Config returns the server's connection settings, without an ACL token.
func (s Store) Config() consulkv.Config {
	return consulkv.Config{Address: s.Address, CAFile: s.CAFile, CertFile: s.CertFile, KeyFile: s.KeyFile}
}

// Put sets key to value.
func (s Store) Put(key, value string) {
	s.t.Helper()
	_, err := s.Client.KV().Put(&api.KVPair{Key: key, Value: []byte(value)}, nil)
	testutil.RequireNoError(s.t, err)
}

// DeleteTree deletes every key that starts with prefix.
func (s Store) DeleteTree(prefix string) {
	s.t.Helper()
	_, err := s.Client.KV().DeleteTree(prefix, nil)
	testutil.RequireNoError(s.t, err)
}

// WaitForKey waits until predicate accepts key, and returns it. A missing key is nil. expected describes predicate.
func (s Store) WaitForKey(key, expected string, predicate func(*api.KVPair) bool) (pair *api.KVPair) {
	s.t.Helper()
	testutil.WaitUntil(s.t, Timeout, func() (err error) {
		pair, _, err = s.Client.KV().Get(key, nil)
		switch {
		case err != nil || predicate(pair):
			return err
		case pair == nil:
			return fmt.Errorf("%s: expected %s, got no key", key, expected)
		default:
			return fmt.Errorf("%s: expected %s, got %s", key, expected, pair.Value)
		}
	})
	return pair
}

// WaitForValue waits until key equals value.
func (s Store) WaitForValue(key, value string) *api.KVPair {
	s.t.Helper()
	return s.WaitForKey(key, value, func(pair *api.KVPair) bool { return pair != nil && string(pair.Value) == value })
}

// WaitForSubstring waits until the value of key contains substring.
func (s Store) WaitForSubstring(key, substring string) *api.KVPair {
	s.t.Helper()
	return s.WaitForKey(key, substring, func(pair *api.KVPair) bool {
		return pair != nil && strings.Contains(string(pair.Value), substring)
	})
}

// WaitForAbsence waits until key does not exist.
func (s Store) WaitForAbsence(key string) {
	s.t.Helper()
	s.WaitForKey(key, "no key", func(pair *api.KVPair) bool { return pair == nil })
}
