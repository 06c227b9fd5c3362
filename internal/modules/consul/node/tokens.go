package node

import (
	"maps"
	"strings"

	"berth/internal/api/consulkv"
	"berth/internal/pod"
)

// A member of an application has no intent or reality key, because those of the application cover it. It can have token keys.

// isMemberName reports whether name has the form of a member of an application whose ID is a key of manifests.
func isMemberName(name pod.Name, manifests map[pod.Name]string) bool {
	for id := range manifests {
		application, isApplication := pod.ApplicationFromKey(string(id))
		if isApplication && strings.HasPrefix(string(name), string(pod.FormatMemberName(application, ""))) {
			return true
		}
	}
	return false
}

// collectTokens records the new tokens of members, and returns the latest tokens of all pods and applications that manifests
// declares, by metadata key.
func (s *syncer) collectTokens(manifests map[pod.Name]string) map[string]string {
	for key := range s.tokenValues {
		if _, name, _, _ := consulkv.SplitTokenKey(key); isMemberName(name, manifests) {
			s.state.pods[name] = s.addTokenValues(name, s.state.pods[name])
		}
	}
	tokens := map[string]string{}
	for id, state := range s.state.pods {
		if _, isDeclared := manifests[id]; isDeclared || isMemberName(id, manifests) {
			maps.Copy(tokens, state.getLatestTokens(consulkv.NameFromID(id)))
		}
	}
	return tokens
}

// addTokenValues returns state with the values of the token keys of id, if they are new.
func (s *syncer) addTokenValues(id pod.Name, state keyState) keyState {
	state.RetryTokens = appendNewToken(state.RetryTokens, s.tokenValues[consulkv.TokenKey(s.name, id, consulkv.TokenRetry)])
	state.RollbackTokens = appendNewToken(state.RollbackTokens, s.tokenValues[consulkv.TokenKey(s.name, id, consulkv.TokenRollback)])
	return state
}
