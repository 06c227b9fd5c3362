package cmdutil

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"berth/internal/pod"
)

// PodArgs accepts minCount to maxCount valid pod names, so RunE can convert each argument to pod.Name unchecked.
func PodArgs(minCount, maxCount int) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) < minCount {
			return errors.New("missing pod name; 'berth status' lists the pods")
		}
		if len(args) > maxCount {
			return fmt.Errorf("unexpected argument %q", args[maxCount])
		}
		for _, arg := range args {
			if _, err := pod.ParseName(arg); err != nil {
				return err
			}
		}
		return nil
	}
}

// GetOptionalPod returns the argument that PodArgs(0, 1) accepted, or "" if there is none.
func GetOptionalPod(args []string) pod.Name {
	if len(args) == 0 {
		return ""
	}
	return pod.Name(args[0])
}

// FileArgs accepts 1 to maxCount manifest paths.
func FileArgs(maxCount int) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("missing manifest file")
		}
		if len(args) > maxCount {
			return fmt.Errorf("unexpected argument %q: specify one file at a time", args[maxCount])
		}
		return nil
	}
}
