//go:build !linux

package konlet

import "context"

func isUnitActive(context.Context) (bool, error) { return false, nil }

func disableUnit(context.Context) error { return nil }

func enableUnit(context.Context, bool) error { return nil }
