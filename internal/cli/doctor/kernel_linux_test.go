package doctor

import (
	"testing"

	"golang.org/x/sys/unix"

	"berth/internal/resource/network"
)

func TestEvaluateKernel(t *testing.T) {
	missing := network.MissingFeatures{Required: []string{"nft_fib_ipv4", "nft_masq"}, IPv6: []string{"nft_fib_ipv6", "nft_masq"}}
	results := evaluateKernel([]string{"overlay"}, missing, nil)
	assertResult(t, results, "kernel", LevelError, "lacks overlay, which containers need")
	assertResult(t, results, "kernel", LevelError, "lacks nft_fib_ipv4, nft_masq, which pod networks need")
	assertResult(t, results, "kernel", LevelWarning, "lacks nft_fib_ipv6, which IPv6")
	assertResult(t, evaluateKernel(nil, network.MissingFeatures{}, unix.EPERM), "kernel", LevelWarning, "cannot check")
	assertResult(t, evaluateKernel(nil, network.MissingFeatures{}, unix.ENOSPC), "kernel", LevelError, "no space")
}
