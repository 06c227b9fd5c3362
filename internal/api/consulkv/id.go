package consulkv

import (
	"strings"

	"berth/internal/pod"
)

// An ID is the last segment of an intent, reality or lock key. A pod's ID is its name. An application's ID is its metadata
// key, berth-app-NAME, so that even an invalid value is known to be an application's.

// IDFromKey returns the ID for the metadata key berth-pod-NAME or berth-app-NAME.
func IDFromKey(key string) pod.Name { return pod.Name(strings.TrimPrefix(key, pod.KeyPodPrefix)) }

// KeyFromID returns the metadata key for the manifest that is stored under id.
func KeyFromID(id pod.Name) string {
	if _, isApplication := pod.ApplicationFromKey(string(id)); isApplication {
		return string(id)
	}
	return pod.KeyPodPrefix + string(id)
}

// NameFromID returns the name of the pod or application that has id.
func NameFromID(id pod.Name) pod.Name {
	return pod.Name(strings.TrimPrefix(string(id), pod.KeyApplicationPrefix))
}
