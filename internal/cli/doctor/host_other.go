//go:build !linux

package doctor

import (
	"context"

	"berth/internal/cfg"
)

func checkContainerSupport(context.Context, cfg.Config, string) []Result {
	return []Result{newPassResult("runtime", "artifacts only; container images need Linux")}
}

func checkKonlet(context.Context, string, bool) []Result { return nil }
