//go:build !linux

package exec

import (
	"errors"

	"github.com/spf13/cobra"

	"berth/internal/api/control"
	"berth/internal/platform/process"
)

var errLinuxOnly = errors.New("this is supported only on Linux")

func (o *copyOptions) copyWithContainer(*cobra.Command, control.Session) error { return errLinuxOnly }

func (o *debugOptions) runContainer(*cobra.Command, control.Session) error { return errLinuxOnly }

func runAsUser(process.User, func() error) error { return errLinuxOnly }
