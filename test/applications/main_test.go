//go:build linux

// Package applications tests whole applications on the built programs.
package applications

import (
	"testing"

	"berth/test/testutil/vm"
)

func TestMain(m *testing.M) { vm.Main(m) }
