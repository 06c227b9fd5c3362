package lifecycle

import "berth/internal/pod"

// Membership links a pod to the application whose key declares it. It is zero for any other pod. Its JSON form is stored.
type Membership struct {
	Application pod.Name `json:"name"`
	// RestartTokens and RetryTokens are the values of the token keys that apply to the pod.
	RestartTokens TokenPair `json:"restart,omitzero"`
	RetryTokens   TokenPair `json:"retry,omitzero"`
}

// TokenPair holds the token of a pod and the token of its application. A change of either is a request to the pod.
type TokenPair struct {
	Pod         string `json:"pod,omitempty"`
	Application string `json:"application,omitempty"`
}

// SelectToken returns the token that changed last. previous is the pair for which it returned selected. The removal of a
// token never selects the other one, because that would repeat a request.
func (p TokenPair) SelectToken(previous TokenPair, selected string) string {
	switch {
	case p.Pod != "" && p.Pod != previous.Pod:
		return p.Pod
	case p.Application != "" && p.Application != previous.Application:
		return p.Application
	case selected == p.Pod || selected == p.Application:
		return selected
	}
	return ""
}

// IsApplicationEntry reports whether the record has no pod, and only reports the rejection of an application.
func (r *Record) IsApplicationEntry() bool { return r.Membership.Application == r.Name }
