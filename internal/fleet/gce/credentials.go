package gce

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"google.golang.org/api/compute/v1"

	"berth/internal/metadata"
)

// findCredentials returns Application Default Credentials. It fails if there is neither a credentials file nor a known
// metadata server, because credentials.DetectDefault would then probe the network for a server.
func findCredentials() (*auth.Credentials, error) {
	options := &credentials.DetectOptions{Scopes: []string{compute.CloudPlatformScope}}
	// Google's library ignores CLOUDSDK_CONFIG, so gcloud's file is read here.
	gcloudCredentials, readErr := os.ReadFile(filepath.Join(getGcloudConfigDir(), "application_default_credentials.json"))
	var creds *auth.Credentials
	var err error
	switch hasKeyFile := os.Getenv("GOOGLE_APPLICATION_CREDENTIALS") != ""; {
	case !hasKeyFile && readErr == nil:
		var file struct {
			Type credentials.CredType `json:"type"`
		}
		if err = json.Unmarshal(gcloudCredentials, &file); err == nil {
			creds, err = credentials.NewCredentialsFromJSON(file.Type, gcloudCredentials, options)
		}
	case hasKeyFile || metadata.New().IsAvailable():
		creds, err = credentials.DetectDefault(options)
	default:
		return nil, errors.New("no Google credentials: run 'gcloud auth application-default login', or set GOOGLE_APPLICATION_CREDENTIALS")
	}
	if err != nil {
		return nil, fmt.Errorf("load Application Default Credentials: %w", err)
	}
	return creds, nil
}

// FetchAccessToken returns a token from Application Default Credentials.
func FetchAccessToken(ctx context.Context) (string, error) {
	creds, err := findCredentials()
	if err != nil {
		return "", err
	}
	token, err := creds.Token(ctx)
	if err != nil {
		return "", fmt.Errorf("get an access token: %w", err)
	}
	return token.Value, nil
}
