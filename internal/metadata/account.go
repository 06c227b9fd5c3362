package metadata

import (
	"context"
	"errors"
	"strings"
	"time"
)

// ErrNoServiceAccount means that the VM has no service account, and therefore no access token.
var ErrNoServiceAccount = errors.New("the VM has no service account")

// ListScopes lists the access scopes of the VM's service account.
func (c *Client) ListScopes(ctx context.Context) ([]string, error) {
	scopes, err := c.getValue(ctx, accountPath+"scopes")
	return strings.Fields(scopes), err
}

const (
	accountPath = "instance/service-accounts/default/"
	// tokenRefreshMargin is less than the five minutes before expiry at which the server starts to return a new token.
	tokenRefreshMargin = 4 * time.Minute
)

type tokenCache struct {
	// lock is a mutex whose acquisition can be canceled.
	lock   chan struct{}
	value  string
	expiry time.Time
}

// GetToken returns an access token of the VM's service account. The token is cached until tokenRefreshMargin before its
// expiry. If a refresh fails, the cached token is returned until it expires.
func (c *Client) GetToken(ctx context.Context) (string, error) {
	cache := &c.token
	select {
	case cache.lock <- struct{}{}:
		defer func() { <-cache.lock }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if time.Until(cache.expiry) > tokenRefreshMargin {
		return cache.value, nil
	}
	var response struct {
		AccessToken      string `json:"access_token"`
		ExpiresInSeconds int64  `json:"expires_in"`
	}
	requestedAt := time.Now().Round(0) // use the wall clock, because the monotonic clock stops while the VM is suspended
	err := c.getJSON(ctx, accountPath+"token", &response)
	if err == nil && response.AccessToken == "" {
		err = errors.New("read the VM's token: the response has no access_token")
	}
	if err == nil {
		cache.value = response.AccessToken
		cache.expiry = requestedAt.Add(time.Duration(response.ExpiresInSeconds) * time.Second)
	} else if time.Until(cache.expiry) <= 0 {
		return "", err
	}
	return cache.value, nil
}
