// Package consulkv defines Berth's data in Consul's key-value store: p2's key layout and health document, and the
// consistent reads, transactions and sessions that access them. Nodes (modules/consul/node) and rollouts (fleet/consul)
// share it.
package consulkv

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/platform/errdefs"
)

// The bounds of the backoff between failed Consul requests.
const (
	InitialRetryInterval = 200 * time.Millisecond
	MaxRetryInterval     = 30 * time.Second
)

// WatchTimeout is the wait time of a long-lived blocking query.
const WatchTimeout = 5 * time.Minute

// Config holds the connection settings. An empty field defaults to Consul's own environment variable.
type Config struct {
	// Address is HOST:PORT, or a URL with the scheme http, https or unix.
	Address string
	// Token is an ACL token, and TokenFile a file that contains one.
	Token, TokenFile string
	// CAFile verifies the server. CertFile and KeyFile identify the client.
	CAFile, CertFile, KeyFile string
}

// NewClient returns a Consul client without connecting. A CA file or a client certificate enables TLS.
func NewClient(config Config) (*api.Client, error) {
	apiConfig := &api.Config{
		Address:   config.Address,
		Token:     config.Token,
		TokenFile: config.TokenFile,
		TLSConfig: api.TLSConfig{CAFile: config.CAFile, CertFile: config.CertFile, KeyFile: config.KeyFile},
	}
	if config.CAFile != "" || config.CertFile != "" {
		apiConfig.Scheme = "https"
	}
	client, err := api.NewClient(apiConfig)
	if err != nil {
		return nil, fmt.Errorf("set up the Consul client: %w", err)
	}
	return client, nil
}

// RequestTimeout limits a non-blocking request. It is also added to the wait time of a blocking query.
const RequestTimeout = 15 * time.Second

// GetKey reads key with a consistent query, and returns nil if it does not exist. It fails if the ACL token may not read
// key, unlike a prefix query, which silently omits such keys.
func GetKey(ctx context.Context, client *api.Client, key string) (*api.KVPair, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	pair, _, err := client.KV().Get(key, (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", key, err)
	}
	return pair, nil
}

// MaxTransactionValueBytes is the largest value that fits in a transaction, whose limit is 512 KiB after base64 encoding.
const MaxTransactionValueBytes = 380 << 10

// TransactionError identifies the operation that made Consul roll back a transaction.
type TransactionError struct {
	Operation *api.KVTxnOp
	Message   string
}

func (e TransactionError) Error() string {
	return fmt.Sprintf("%s %s: %s", e.Operation.Verb, e.Operation.Key, e.Message)
}

// IsInvalidSession reports whether the operation's session no longer exists. Consul returns no error code for that.
func (e TransactionError) IsInvalidSession() bool {
	return strings.Contains(e.Message, "invalid session")
}

// RunTransaction applies ops atomically, and returns the keys that they read or wrote.
func RunTransaction(ctx context.Context, client *api.Client, ops ...*api.KVTxnOp) ([]*api.KVPair, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	ok, response, _, err := client.KV().Txn(ops, (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s %s: %w", ops[0].Verb, ops[0].Key, err)
	case ok:
		return response.Results, nil
	case len(response.Errors) == 0 || response.Errors[0].OpIndex >= len(ops):
		return nil, fmt.Errorf("%s %s: Consul rolled back the transaction without identifying an operation", ops[0].Verb, ops[0].Key)
	default:
		return nil, TransactionError{ops[response.Errors[0].OpIndex], response.Errors[0].What}
	}
}

// NewBlockingQuery returns options for a query that blocks until the result's index exceeds index, or for at most wait.
// With index 0 the query does not block.
func NewBlockingQuery(ctx context.Context, index uint64, wait time.Duration) (*api.QueryOptions, context.CancelFunc) {
	// Consul adds up to wait/16 of jitter.
	ctx, cancel := context.WithTimeout(ctx, wait+wait/16+RequestTimeout)
	return (&api.QueryOptions{WaitIndex: index, WaitTime: wait}).WithContext(ctx), cancel
}

// IsPermanent reports whether retrying the request cannot fix err: a 4xx status other than 429, an ACL error, or an
// errdefs.Permanent error.
func IsPermanent(err error) bool {
	if status, ok := errors.AsType[api.StatusError](err); ok && status.Code >= 400 && status.Code < 500 {
		return status.Code != http.StatusTooManyRequests
	}
	// Transaction errors have no status code, so only their text identifies an ACL error.
	return errdefs.IsPermanent(err) || strings.Contains(err.Error(), "Permission denied") || strings.Contains(err.Error(), "ACL not found")
}
