//go:build !linux

package image

import (
	"errors"

	"berth/internal/platform/errdefs"
)

func checkImageSupport() error {
	return errdefs.Permanent(errors.New("container images run only on Linux; use an artifact instead of an image"))
}

func setTopDirFlag(string) {}
