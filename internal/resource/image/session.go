package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"berth/internal/platform/httpclient"
)

const maxSessions = 256

// session is an authenticated client for one repository. Its transport refreshes the bearer token.
type session struct {
	key        sessionKey
	repo       name.Repository
	credential credential
	client     *http.Client
	// headLacksDigest is set once a HEAD request for a manifest has yielded no digest.
	headLacksDigest atomic.Bool
	documents       documentCache
}

// sessionKey identifies a repository and a credential.
type sessionKey string

func computeSessionKey(repo name.Repository, cred credential) sessionKey {
	return sessionKey(fmt.Sprintf("%s %x", repo, sha256.Sum256(fmt.Appendf(nil, "%#v", cred))))
}

// sessionCache keeps sessions between pulls, so that resolving a tag again takes one request.
type sessionCache struct {
	opening   singleflightGroup[*session]
	mu        sync.Mutex
	sessions  map[sessionKey]*session
	throttles map[sessionKey]*httpclient.Throttle
}

// tryCredentials calls callback with a session for each credential in order, until a call is not denied. If all are
// denied, it returns the first error.
func (c *sessionCache) tryCredentials(
	ctx context.Context, clients *httpclient.Factory, repo name.Repository, credentials []credential, callback func(*session) error,
) error {
	var firstErr error
	for _, cred := range credentials {
		key := computeSessionKey(repo, cred)
		registrySession, err := c.getSession(ctx, key, clients, repo, cred)
		if err == nil {
			err = callback(registrySession)
		}
		if err == nil {
			return nil
		}
		err = translateError(err, cred)
		if !isTokenValidAfter(err) {
			c.mu.Lock()
			delete(c.sessions, key) // the registry may have changed its authentication scheme
			c.mu.Unlock()
		}
		if !errors.Is(err, errDenied) && !errors.Is(err, httpclient.ErrNoToken) {
			return err
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	return firstErr
}

// isTokenValidAfter reports whether err is a response that says nothing against the request's credential.
func isTokenValidAfter(err error) bool {
	_, isStatus := errors.AsType[statusError](err)
	_, isThrottled := errors.AsType[httpclient.ThrottledError](err)
	return isStatus || isThrottled || errors.Is(err, errNotFound)
}

// getThrottle returns the throttle for the requests with key, which include those that open its session.
func (c *sessionCache) getThrottle(key sessionKey) *httpclient.Throttle {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.throttles[key] == nil {
		if c.throttles == nil || len(c.throttles) >= maxSessions {
			c.throttles = map[sessionKey]*httpclient.Throttle{}
		}
		c.throttles[key] = &httpclient.Throttle{}
	}
	return c.throttles[key]
}

// sortAcceptedFirst returns credentials with those that have a cached session first. A denied credential has none.
func (c *sessionCache) sortAcceptedFirst(repo name.Repository, credentials []credential) []credential {
	c.mu.Lock()
	defer c.mu.Unlock()
	var accepted, others []credential
	for _, cred := range credentials {
		if c.sessions[computeSessionKey(repo, cred)] != nil {
			accepted = append(accepted, cred)
		} else {
			others = append(others, cred)
		}
	}
	return append(accepted, others...)
}

// getSession returns the cached session for key, or authenticates and caches a new one.
func (c *sessionCache) getSession(
	ctx context.Context, key sessionKey, clients *httpclient.Factory, repo name.Repository, cred credential,
) (*session, error) {
	c.mu.Lock()
	registrySession := c.sessions[key]
	c.mu.Unlock()
	if registrySession != nil {
		return registrySession, nil
	}
	return c.opening.runShared(ctx, string(key), nil, func(ctx context.Context, _ *atomic.Int64) (*session, error) {
		base := clients.NewClient().Transport
		auth := authn.Anonymous
		if cred.useVMToken {
			base = clients.NewGoogleRegistryTransport()
		} else if cred != (credential{}) {
			auth = authn.FromConfig(cred.static)
		}
		base = c.getThrottle(key).Wrap(base)
		// remote.Puller is not used, because it retries with sleeps and caches an authentication failure permanently.
		authorized, err := transport.NewWithContext(ctx, repo.Registry, auth, base, []string{repo.Scope(transport.PullScope)})
		if err != nil {
			return nil, err
		}
		registrySession := &session{key: key, repo: repo, credential: cred, client: &http.Client{Transport: authorized}}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.sessions == nil || len(c.sessions) >= maxSessions {
			c.sessions = map[sessionKey]*session{}
		}
		c.sessions[key] = registrySession
		return registrySession, nil
	})
}

// sendRequest requests the object id of kind "manifests" or "blobs", with the additional header. The caller must close the
// response body.
func (s *session) sendRequest(ctx context.Context, method, kind, id string, header http.Header) (*http.Response, error) {
	// The transport changes the scheme to http if its ping found a plain HTTP registry.
	target := url.URL{Scheme: "https", Host: s.repo.RegistryStr(), Path: "/v2/" + s.repo.RepositoryStr() + "/" + kind + "/" + id}
	req, err := http.NewRequestWithContext(ctx, method, target.String(), nil)
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, header)
	if kind == "manifests" {
		req.Header.Set("Accept", acceptManifests)
	}
	resp, err := s.client.Do(req)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return nil, translateError(urlErr.Err, s.credential) // omit the URL, which may be a signed URL after a redirect
	}
	if err := transport.CheckError(resp, http.StatusOK, http.StatusPartialContent); err != nil {
		resp.Body.Close()
		return nil, translateError(err, s.credential)
	}
	return resp, nil
}

// ErrLoginRequired indicates that a registry denied a request for which there was no credential.
var ErrLoginRequired = errors.New("a private image needs a login")

var (
	errNotFound = errors.New("not found")
	errDenied   = errors.New("access denied")
)

// statusError is an error response other than "not found" and "access denied".
type statusError struct {
	code   int
	detail string
}

func (e statusError) Error() string { return "registry returned " + e.detail }

// translateError converts a registry error response to a short error. A denial includes a hint that depends on cred.
func translateError(err error, cred credential) error {
	registryErr, ok := errors.AsType[*transport.Error](err)
	if !ok {
		return err
	}
	detail := fmt.Sprintf("%d %s", registryErr.StatusCode, http.StatusText(registryErr.StatusCode))
	if len(registryErr.Errors) > 0 {
		detail += fmt.Sprintf(": %.300q", registryErr.Errors[0].Message)
	}
	switch registryErr.StatusCode {
	case http.StatusNotFound:
		return errNotFound
	case http.StatusUnauthorized, http.StatusForbidden:
	default:
		return statusError{code: registryErr.StatusCode, detail: detail}
	}
	hint := "check the image name and the credentials"
	switch {
	case cred.useVMToken && strings.Contains(strings.ToLower(detail), "scope"):
		hint = "give the VM the access scope devstorage.read_only or cloud-platform"
	case cred.useVMToken:
		hint = "the VM's service account needs roles/artifactregistry.reader, and the VM the access scope devstorage.read_only"
	case cred == credential{}:
		return fmt.Errorf("%w (%s); check the image name; %w", errDenied, detail, ErrLoginRequired)
	}
	return fmt.Errorf("%w (%s); %s", errDenied, detail, hint)
}
