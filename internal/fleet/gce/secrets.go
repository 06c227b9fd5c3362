package gce

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"net/http"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	"google.golang.org/api/secretmanager/v1"

	"berth/internal/platform/version"
)

// SecretManagerEndpointEnv overrides the endpoint of the Secret Manager API, as it does for gcloud.
const SecretManagerEndpointEnv = "CLOUDSDK_API_ENDPOINT_OVERRIDES_SECRETMANAGER"

// AccessorRole is the role that a VM's account needs on a secret.
const AccessorRole = "roles/secretmanager.secretAccessor"

// maxComparedVersions is the number of a secret's newest enabled versions among which FindVersion looks for a payload.
const maxComparedVersions = 20

// SecretStore writes the secrets of one project. No error of it contains a payload.
type SecretStore struct {
	secrets *secretmanager.ProjectsSecretsService
	project string
}

// NewSecretStore returns the store of the client's project. It uses Application Default Credentials.
func (c *Client) NewSecretStore(ctx context.Context) (*SecretStore, error) {
	creds, err := findCredentials()
	if err != nil {
		return nil, err
	}
	options := []option.ClientOption{option.WithAuthCredentials(creds)}
	service, err := newService(ctx, secretmanager.NewService, SecretManagerEndpointEnv, options)
	if err != nil {
		return nil, fmt.Errorf("set up the API client: %w", err)
	}
	service.UserAgent = "berth/" + version.String()
	return &SecretStore{secrets: service.Projects.Secrets, project: c.project}, nil
}

func (s *SecretStore) formatSecretName(id string) string {
	return "projects/" + s.project + "/secrets/" + id
}

// formatVersionName returns the name of a version with the project's ID. The API's own names have the project's number.
func (s *SecretStore) formatVersionName(id string, secretVersion *secretmanager.SecretVersion) string {
	return s.formatSecretName(id) + "/versions/" + path.Base(secretVersion.Name)
}

// FindVersion returns the name of the newest enabled version of the secret id that has payload, or "" if there is none.
func (s *SecretStore) FindVersion(ctx context.Context, id string, payload []byte) (string, error) {
	call := s.secrets.Versions.List(s.formatSecretName(id)).Filter("state:ENABLED").PageSize(maxComparedVersions)
	list, err := sendRequest(ctx, quotaCost{}, call)
	if hasStatusCode(err, http.StatusNotFound) {
		return "", nil
	}
	if err != nil {
		return "", s.describeError("list the versions of", id, err)
	}
	for _, secretVersion := range list.Versions {
		name := s.formatVersionName(id, secretVersion)
		response, err := sendRequest(ctx, quotaCost{}, s.secrets.Versions.Access(name))
		if err != nil {
			return "", s.describeError("read", id, err)
		}
		if getOrZero(response.Payload).Data == base64.StdEncoding.EncodeToString(payload) {
			return name, nil
		}
	}
	return "", nil
}

// AddVersion adds a version with payload to the secret id, which it creates if necessary, and returns the version's name.
func (s *SecretStore) AddVersion(ctx context.Context, id string, payload []byte) (string, error) {
	request := &secretmanager.AddSecretVersionRequest{Payload: &secretmanager.SecretPayload{
		Data: base64.StdEncoding.EncodeToString(payload), DataCrc32c: int64(crc32.Checksum(payload, crc32.MakeTable(crc32.Castagnoli))),
	}}
	added, err := sendRequest(ctx, quotaCost{}, s.secrets.AddVersion(s.formatSecretName(id), request))
	if hasStatusCode(err, http.StatusNotFound) {
		secret := &secretmanager.Secret{
			Labels: map[string]string{"managed-by": "berth"}, Replication: &secretmanager.Replication{Automatic: &secretmanager.Automatic{}},
		}
		_, err = sendRequest(ctx, quotaCost{}, s.secrets.Create("projects/"+s.project, secret).SecretId(id))
		if err != nil && !hasStatusCode(err, http.StatusConflict) {
			return "", s.describeError("create", id, err)
		}
		added, err = sendRequest(ctx, quotaCost{}, s.secrets.AddVersion(s.formatSecretName(id), request))
	}
	if err != nil {
		return "", s.describeError("add a version to", id, err)
	}
	return s.formatVersionName(id, added), nil
}

// GrantAccess gives each of the service accounts emails AccessorRole on the secret id, and preserves the other bindings. It
// returns the accounts that did not have that binding.
func (s *SecretStore) GrantAccess(ctx context.Context, id string, emails []string) (granted []string, err error) {
	name := s.formatSecretName(id)
	// IAM reports a stale etag as a conflict.
	shouldRetry := func(err error) bool { return hasStatusCode(err, http.StatusConflict) }
	err = newRetryPolicy(shouldRetry).Retry(ctx, func() error {
		policy, err := sendRequest(ctx, quotaCost{}, s.secrets.GetIamPolicy(name).OptionsRequestedPolicyVersion(policyVersion))
		if err != nil {
			return err
		}
		granted = addAccessors(policy, emails)
		if len(granted) > 0 {
			_, err = sendRequest(ctx, quotaCost{}, s.secrets.SetIamPolicy(name, &secretmanager.SetIamPolicyRequest{Policy: policy}))
		}
		return err
	})
	if err != nil {
		return nil, s.describeError("grant "+AccessorRole+" on", id, err)
	}
	return granted, nil
}

func addAccessors(policy *secretmanager.Policy, emails []string) (added []string) {
	index := slices.IndexFunc(policy.Bindings, func(entry *secretmanager.Binding) bool {
		return entry.Role == AccessorRole && entry.Condition == nil
	})
	if index < 0 {
		index = len(policy.Bindings)
		policy.Bindings = append(policy.Bindings, &secretmanager.Binding{Role: AccessorRole})
	}
	for _, email := range emails {
		if member := "serviceAccount:" + email; !slices.Contains(policy.Bindings[index].Members, member) {
			policy.Bindings[index].Members = append(policy.Bindings[index].Members, member)
			added = append(added, email)
		}
	}
	return added
}

func (s *SecretStore) describeError(operation, id string, err error) error {
	if apiErr, ok := errors.AsType[*googleapi.Error](err); ok && apiErr.Code == http.StatusForbidden {
		err = fmt.Errorf("%s; you need roles/secretmanager.admin, and the API must be enabled: "+
			"gcloud services enable secretmanager.googleapis.com --project %s", apiErr.Message, s.project)
	} else if ok && apiErr.Message != "" {
		err = fmt.Errorf("status %d: %s", apiErr.Code, apiErr.Message)
	}
	return fmt.Errorf("%s secret %s in project %s: %w", operation, id, s.project, err)
}

// ListSecretReaders returns the service accounts of the VMs of the last ListNodes, without duplicates. It returns an error if a
// VM cannot call Secret Manager.
func (b *instanceBackend) ListSecretReaders() ([]string, error) {
	var emails []string
	for _, node := range slices.Sorted(maps.Keys(b.vms)) {
		v := b.vms[node]
		if !v.hasCloudPlatformScope {
			return nil, fmt.Errorf("instance %s cannot read Secret Manager, because it has no service account with the cloud-platform "+
				"access scope; stop it, and run\n  gcloud compute instances set-service-account %[1]s --zone %s --scopes cloud-platform",
				v.name, v.zone)
		}
		emails = append(emails, v.machine.ServiceAccount)
	}
	slices.Sort(emails)
	return slices.Compact(emails), nil
}

func hasCloudPlatformScope(accounts []*compute.ServiceAccount) bool {
	return len(accounts) > 0 && slices.Contains(accounts[0].Scopes, compute.CloudPlatformScope)
}
