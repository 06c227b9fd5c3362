package kube

import (
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
)

// quantityPattern captures the number and one of an exponent, a decimal suffix and a binary suffix. The exponent has
// at most two digits, which bounds the cost of the arithmetic.
var quantityPattern = yamlnode.NewPattern(`^\+?(\d+\.?\d*|\.\d+)(?:([eE][+-]?\d\d?)|([numkMGTPE])|([KMGTPE])i)?$`)

// parseQuantity returns a Kubernetes quantity, such as 250m or 1.5Gi, multiplied by scale and rounded up. It replaces
// resource.ParseQuantity, which would link much of apimachinery into the agent.
func parseQuantity(value yamlnode.Value, scale int64) int64 {
	if !value.IsSet() {
		return 0
	}
	text := value.Text()
	match := quantityPattern().FindStringSubmatch(strings.TrimSpace(text))
	if match == nil || len(text) > podfield.MaxAmountLength {
		value.Errorf("%s is not a quantity, such as 2, 500m, 128Mi or 1G", yamlnode.Quote(text))
		return 0
	}
	exponent := match[2]
	if decimalSuffix := match[3]; decimalSuffix != "" {
		exponent = [...]string{"e-9", "e-6", "e-3", "e3", "e6", "e9", "e12", "e15", "e18"}[strings.Index("numkMGTPE", decimalSuffix)]
	}
	return podfield.ScaleAmount(value, match[1]+exponent, match[4], scale)
}
