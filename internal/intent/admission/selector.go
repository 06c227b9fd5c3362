package admission

import (
	"runtime"
	"strings"

	"berth/internal/pod/lifecycle"
)

// matchNodeSelector returns PresenceAbsent if any label of selector does not match this VM. Otherwise it returns
// PresenceUnknown if a label depends on an identity that is not known yet, and PresencePresent if all match.
func (c *Controller) matchNodeSelector(selector map[string]string) lifecycle.Presence {
	presence := lifecycle.PresencePresent
	for key, expected := range selector {
		switch actual, isSet, isKnown := c.getNodeLabel(key); {
		case !isKnown:
			presence = lifecycle.PresenceUnknown
		case !isSet || actual != expected:
			return lifecycle.PresenceAbsent
		}
	}
	return presence
}

// getNodeLabel returns a well-known Kubernetes node label of this VM, or else the metadata attribute key.
func (c *Controller) getNodeLabel(key string) (value string, isSet, isKnown bool) {
	identity, isKnown := c.deps.GetIdentity()
	switch key {
	case "kubernetes.io/os", "beta.kubernetes.io/os":
		return runtime.GOOS, true, true
	case "kubernetes.io/arch", "beta.kubernetes.io/arch":
		return runtime.GOARCH, true, true
	case "kubernetes.io/hostname":
		return identity.Name, true, isKnown
	case "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone":
		return identity.Zone, true, isKnown
	case "topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region":
		region, _, _ := strings.CutLast(identity.Zone, "-")
		return region, true, isKnown
	}
	value, isSet = c.deps.Intents.GetAttribute(key)
	return value, isSet, true
}
