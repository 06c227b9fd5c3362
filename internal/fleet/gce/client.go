// Package gce implements fleet.Backend with the Compute Engine API, and sets VMs up to install Berth from Cloud Storage. Only
// the command line may import it, because Google's client library is too large to link into the agent.
//
// A write changes only the keys of one pod, and preserves concurrent changes of other keys. Requests stay below the default
// rate quotas, and are retried after throttling and transient errors. Outside Compute Engine, it does not probe for a metadata server.
package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/auth"
	"google.golang.org/api/cloudresourcemanager/v1"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	"google.golang.org/api/storage/v1"

	"berth/internal/platform/httpclient"
	"berth/internal/platform/retry"
	"berth/internal/platform/version"
)

// The environment variables that override the APIs' endpoints. gcloud uses the same ones.
const (
	EndpointEnv                = "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"
	StorageEndpointEnv         = "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"
	ResourceManagerEndpointEnv = "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER"
)

const (
	// requestTimeout exceeds the two minutes for which operations.wait can block.
	requestTimeout = 150 * time.Second
	// retryTimeout exceeds the quota refill interval of one minute.
	retryTimeout = 3 * time.Minute
	// minAttemptCount applies also after retryTimeout, which one attempt can spend waiting for its quota or its operation.
	minAttemptCount = 4
	// optionalTimeout limits a request, with its retries, without which a command can continue.
	optionalTimeout = 15 * time.Second
)

// Client is a rate-limited client of Google's APIs for one project.
type Client struct {
	api             *compute.Service
	storage         *storage.Service
	resourceManager *cloudresourcemanager.Service
	project         string
	quotas          quotas
}

// Connect returns a Client that uses Application Default Credentials. If project is empty, it is read from the environment,
// the credentials or gcloud's configuration, in that order.
func Connect(ctx context.Context, project string) (*Client, error) {
	creds, err := findCredentials()
	if err != nil {
		return nil, err
	}
	if project == "" {
		if project, err = findProject(ctx, creds); err != nil {
			return nil, err
		}
	}
	client, err := NewClient(ctx, project, option.WithAuthCredentials(creds))
	if err != nil {
		return nil, err
	}
	// Fail now on invalid credentials. API requests would retry that error until retryTimeout.
	if _, err := creds.Token(ctx); err != nil {
		return nil, fmt.Errorf("get an access token: %w", err)
	}
	return client, nil
}

func findProject(ctx context.Context, creds *auth.Credentials) (string, error) {
	if project := cmp.Or(os.Getenv("CLOUDSDK_CORE_PROJECT"), os.Getenv("GOOGLE_CLOUD_PROJECT")); project != "" {
		return project, nil
	}
	project, credentialsErr := creds.ProjectID(ctx)
	if project != "" {
		return project, nil
	}
	config, configErr := LoadGcloudConfig()
	if config.Project != "" {
		return config.Project, nil
	}
	return "", errors.Join(errors.New("no project: set --project, or run 'gcloud config set project PROJECT'"), credentialsErr, configErr)
}

// NewClient returns a Client for project that takes its credentials from options, and its endpoints from the environment.
func NewClient(ctx context.Context, project string, options ...option.ClientOption) (*Client, error) {
	api, computeErr := newService(ctx, compute.NewService, EndpointEnv, options)
	storageAPI, storageErr := newService(ctx, storage.NewService, StorageEndpointEnv, options)
	resourceManager, resourceManagerErr := newService(ctx, cloudresourcemanager.NewService, ResourceManagerEndpointEnv, options)
	if err := errors.Join(computeErr, storageErr, resourceManagerErr); err != nil {
		return nil, fmt.Errorf("set up the API client: %w", err)
	}
	api.UserAgent = "berth/" + version.String()
	storageAPI.UserAgent = api.UserAgent
	resourceManager.UserAgent = api.UserAgent
	return &Client{api: api, storage: storageAPI, resourceManager: resourceManager, project: project}, nil
}

// Project returns the project's ID.
func (c *Client) Project() string { return c.project }

// newService calls create with options, and with the endpoint in the variable endpointEnv if that is set.
func newService[Service any](
	ctx context.Context, create func(context.Context, ...option.ClientOption) (*Service, error), endpointEnv string,
	options []option.ClientOption,
) (*Service, error) {
	if endpoint := os.Getenv(endpointEnv); endpoint != "" {
		u, err := url.Parse(endpoint)
		if err != nil || u.Host == "" || u.Scheme != "https" && !httpclient.NewFactory(httpclient.Options{}).AllowsPlainHTTP(u.Host) {
			return nil, fmt.Errorf("%s=%s: use an https URL, or http on loopback", endpointEnv, endpoint)
		}
		options = append(slices.Clip(options), option.WithEndpoint(strings.TrimSuffix(endpoint, "/")+"/"))
	}
	return create(ctx, options...)
}

// request is the interface common to the call types of Google's generated client.
type request[Self, Response any] interface {
	Context(context.Context) Self
	Do(...googleapi.CallOption) (Response, error)
}

// sendRequest executes call, waiting for its quota before each attempt, and retries transient errors until retryTimeout.
func sendRequest[R request[R, Response], Response any](ctx context.Context, cost quotaCost, call R) (Response, error) {
	return newRetryPolicy(isRetryable).RetryValue(ctx, func() (Response, error) {
		return cost.sendWithinQuota(ctx, func() (Response, error) {
			requestCtx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			return call.Context(requestCtx).Do()
		})
	})
}

// sendOptionalRequest executes a call whose failure only omits a check. It retries only the server's own transient errors.
func sendOptionalRequest[R request[R, Response], Response any](ctx context.Context, call R) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	shouldRetry := func(err error) bool {
		_, isAPIError := errors.AsType[*googleapi.Error](err)
		return isAPIError && isRetryable(err)
	}
	return newRetryPolicy(shouldRetry).RetryValue(ctx, func() (Response, error) { return call.Context(ctx).Do() })
}

// newRetryPolicy returns the policy for one call, which starts now.
func newRetryPolicy(shouldRetry func(error) bool) retry.Policy {
	deadline := time.Now().Add(retryTimeout)
	attemptCount := 0
	return retry.Policy{
		InitialInterval: 250 * time.Millisecond,
		MaxInterval:     20 * time.Second,
		IsRetryable: func(err error) bool {
			attemptCount++
			return shouldRetry(err) && (attemptCount < minAttemptCount || time.Now().Before(deadline))
		},
	}
}

// isRetryable reports whether err is a transport error, throttling, a busy resource or a server error.
func isRetryable(err error) bool {
	apiErr, isAPIError := errors.AsType[*googleapi.Error](err)
	if !isAPIError {
		return true
	}
	return isThrottled(err) || hasReason(apiErr, "resourceNotReady") || apiErr.Code >= http.StatusInternalServerError
}

func isThrottled(err error) bool {
	apiErr, ok := errors.AsType[*googleapi.Error](err)
	return ok && (apiErr.Code == http.StatusTooManyRequests || hasReason(apiErr, "rateLimitExceeded", "userRateLimitExceeded"))
}

func hasReason(apiErr *googleapi.Error, reasons ...string) bool {
	return slices.ContainsFunc(apiErr.Errors, func(item googleapi.ErrorItem) bool { return slices.Contains(reasons, item.Reason) })
}

func hasStatusCode(err error, code int) bool {
	apiErr, ok := errors.AsType[*googleapi.Error](err)
	return ok && apiErr.Code == code
}
