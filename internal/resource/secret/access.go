package secret

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"path"
	"strings"
	"time"
)

const (
	accessTimeout = 30 * time.Second
	// maxResponseBytes is well above the size of a maximum payload, 64 KiB, in base64.
	maxResponseBytes = 1 << 20
)

var errNotFound = errors.New("not found")

type payload struct {
	// versionNumber is the version that was returned, also if an alias such as "latest" was requested.
	versionNumber string
	data          string
}

func (r *Resolver) accessVersion(ctx context.Context, v versionName) (payload, error) {
	ctx, cancel := context.WithTimeout(ctx, accessTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, v.buildAccessURL(), nil)
	if err != nil {
		return payload{}, err
	}
	resp, err := r.opts.Client.Do(req)
	if err != nil {
		return payload{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxResponseBytes))
	if err != nil {
		return payload{}, err
	}
	if resp.StatusCode != http.StatusOK {
		return payload{}, translateError(v, resp.StatusCode, body)
	}
	var response struct {
		Name    string
		Payload struct {
			Data       []byte
			DataCrc32c *uint32 `json:",string"`
		}
	}
	if json.Unmarshal(body, &response) != nil || response.Name == "" { // the error is dropped because it can quote the payload
		return payload{}, errors.New("malformed response from Secret Manager")
	}
	data := response.Payload.Data
	sum := response.Payload.DataCrc32c
	if sum != nil && *sum != crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) {
		return payload{}, errors.New("payload does not match its CRC32C checksum")
	}
	return payload{versionNumber: path.Base(response.Name), data: string(data)}, nil
}

// translateError converts an error response to an error with a remediation hint. None is permanent, because each cause
// can be fixed without changing the manifest.
func translateError(v versionName, status int, body []byte) error {
	var response struct {
		Error struct {
			Message string
			Details []struct{ Reason string }
		}
	}
	_ = json.Unmarshal(body, &response) // for a non-JSON body, such as a proxy's error page, only status is used
	message := response.Error.Message
	reasons := fmt.Sprint(response.Error.Details)
	switch {
	case strings.Contains(reasons, "ACCESS_TOKEN_SCOPE_INSUFFICIENT") || strings.Contains(message, "insufficient authentication scopes"):
		return errors.New("the VM lacks the cloud-platform access scope; stop it and run " +
			"gcloud compute instances set-service-account VM --scopes=cloud-platform")
	case strings.Contains(reasons, "SERVICE_DISABLED"):
		return errors.New("the Secret Manager API is disabled; run gcloud services enable secretmanager.googleapis.com")
	case status == http.StatusForbidden && strings.Contains(message, "secretmanager.versions.access"):
		return fmt.Errorf("the VM's service account lacks roles/secretmanager.secretAccessor on it, or project %s has no such secret", v.project)
	case status == http.StatusUnauthorized:
		return errors.New("the request to Secret Manager had no valid token; the VM needs a service account with the cloud-platform access scope")
	case status == http.StatusNotFound && message != "":
		return fmt.Errorf("version %s %w in project %s", v.id, errNotFound, v.project)
	}
	return fmt.Errorf("%d %s from Secret Manager: %.300s", status, http.StatusText(status), message)
}
