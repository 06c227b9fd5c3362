package image

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/platform/errdefs"
)

// imageConfig is the part of an image's config file that Berth uses.
type imageConfig struct {
	config                   v1.Config
	healthCheckStartInterval time.Duration
	// diffIDs are not verified, so no layer may be stored under one.
	diffIDs []v1.Hash
}

// fetchConfig downloads and validates the config of image.
func (s *session) fetchConfig(ctx context.Context, image platformManifest) (imageConfig, error) {
	ctx, cancel := context.WithTimeout(ctx, documentTimeout)
	defer cancel()
	document, err := s.getDocument(ctx, "blobs", image.configDigest)
	if err != nil {
		return imageConfig{}, fmt.Errorf("config: %w", err)
	}
	config, err := parseImageConfig(document.body, len(image.layers))
	return config, errdefs.Permanent(err)
}

func parseImageConfig(config []byte, layerCount int) (imageConfig, error) {
	var file struct {
		OS, Architecture, Variant string
		Config                    v1.Config
		RootFS                    v1.RootFS
	}
	if err := json.Unmarshal(config, &file); err != nil {
		return imageConfig{}, fmt.Errorf("malformed config: %w", err)
	}
	host := detectProcessor()
	platform := v1.Platform{OS: file.OS, Architecture: file.Architecture, Variant: file.Variant}
	if _, isUsable := host.rankPlatform(platform); !isUsable {
		return imageConfig{}, host.newPlatformError(platform)
	}
	if layerCount != len(file.RootFS.DiffIDs) {
		return imageConfig{}, fmt.Errorf("layer count mismatch: %d in the manifest, %d in the config", layerCount, len(file.RootFS.DiffIDs))
	}
	return imageConfig{config: file.Config, healthCheckStartInterval: parseHealthCheckStartInterval(config), diffIDs: file.RootFS.DiffIDs}, nil
}

// parseHealthCheckStartInterval returns the field that v1.HealthConfig lacks, or 0 if it is missing or malformed.
func parseHealthCheckStartInterval(config []byte) time.Duration {
	var file struct {
		Config struct {
			Healthcheck struct{ StartInterval time.Duration }
		}
	}
	if err := json.Unmarshal(config, &file); err != nil {
		return 0
	}
	return file.Config.Healthcheck.StartInterval
}
