package gce

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"sync"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/logging/v2"
	"google.golang.org/api/option"

	"berth/internal/api/logentry"
	"berth/internal/fleet"
	"berth/internal/fleet/remotelog"
	"berth/internal/metadata"
	"berth/internal/platform/version"
)

// LoggingEndpointEnv overrides the endpoint of the Cloud Logging API, as it does for gcloud.
const LoggingEndpointEnv = "CLOUDSDK_API_ENDPOINT_OVERRIDES_LOGGING"

// NewLogReader returns a reader of the project's entries in Cloud Logging. It uses Application Default Credentials.
func (c *Client) NewLogReader(ctx context.Context) (*remotelog.Reader, error) {
	creds, err := findCredentials()
	if err != nil {
		return nil, err
	}
	service, err := newService(ctx, logging.NewService, LoggingEndpointEnv, []option.ClientOption{option.WithAuthCredentials(creds)})
	if err != nil {
		return nil, fmt.Errorf("set up the API client: %w", err)
	}
	service.UserAgent = "berth/" + version.String()
	return remotelog.NewReader(loggingAPI{service: service, project: c.project}), nil
}

// loggingAPI implements remotelog.API.
type loggingAPI struct {
	service *logging.Service
	project string
}

func (l loggingAPI) ListEntries(ctx context.Context, request logging.ListLogEntriesRequest) (*logging.ListLogEntriesResponse, error) {
	request.ResourceNames = []string{"projects/" + l.project}
	response, err := sendRequest(ctx, quotaCost{}, l.service.Entries.List(&request))
	apiErr, isAPIError := errors.AsType[*googleapi.Error](err)
	switch {
	case err == nil:
		return response, nil
	case isThrottled(err):
		err = fmt.Errorf("%s; all readers of a project share 60 requests per minute", apiErr.Message)
	case hasStatusCode(err, http.StatusForbidden):
		err = fmt.Errorf("%s; you need logging.logEntries.list (roles/logging.viewer), and the Logging API must be enabled", apiErr.Message)
	case isAPIError && apiErr.Message != "":
		err = fmt.Errorf("status %d: %s", apiErr.Code, apiErr.Message)
	}
	return nil, fmt.Errorf("read Cloud Logging in project %s: %w", l.project, err)
}

// LogSource is a VM whose entries are read from Cloud Logging.
type LogSource struct {
	remotelog.Instance
	// setting is the VM's own value of logentry.EnabledKey.
	setting fleet.Value
}

// ListLogSources returns the VMs that selector selects. It does not read their guest attributes.
func (c *Client) ListLogSources(ctx context.Context, selector Selector) (sources []LogSource, warnings []string, err error) {
	backend := c.newInstanceBackend(selector)
	if selector.Group != "" {
		backend = c.newGroupBackend(selector).instanceBackend
	}
	var mu sync.Mutex
	err = backend.visitInstances(ctx, func(instance *compute.Instance) {
		mu.Lock()
		defer mu.Unlock()
		sources = append(sources, LogSource{
			Name: instance.Name, Zone: path.Base(instance.Zone),
			setting: findValue(instance.Metadata, logentry.EnabledKey),
		})
	})
	return sources, backend.listWarnings, err
}

// FindLogSource returns the VM of a node of the last ListNodes, and the client of its project.
func (b *instanceBackend) FindLogSource(node string) (*Client, LogSource, bool) {
	v := b.findVM(node)
	if v == nil {
		return nil, LogSource{}, false
	}
	text, isSet := v.metadata[logentry.EnabledKey]
	return b.Client, LogSource{Name: v.name, Zone: v.zone, setting: fleet.Value{Text: text, IsSet: isSet}}, true
}

// CheckLogExport returns an error with a remedy if metadata shows that none of sources exports its logs. It returns nil if the
// project's metadata would decide and cannot be read.
func (c *Client) CheckLogExport(ctx context.Context, sources ...LogSource) error {
	isEnabled := func(setting fleet.Value) bool {
		enabled, _ := metadata.ParseBool(setting.Text) // The agent treats an invalid value as false.
		return enabled
	}
	mayInheritTrue := sync.OnceValue(func() bool {
		project, err := sendOptionalRequest(ctx, c.api.Projects.Get(c.project).Fields("commonInstanceMetadata"))
		return err != nil || isEnabled(findValue(project.CommonInstanceMetadata, logentry.EnabledKey))
	})
	for _, source := range sources {
		if isEnabled(source.setting) || !source.setting.IsSet && mayInheritTrue() {
			return nil
		}
	}
	if len(sources) == 0 {
		return nil
	}
	return fmt.Errorf("instance %s does not send its logs to Cloud Logging; to send future ones:\n"+
		"  gcloud compute instances add-metadata %[1]s --project %s --zone %s --metadata %s=true",
		sources[0].Name, c.project, sources[0].Zone, logentry.EnabledKey)
}
