package pod

import (
	"slices"
	"strings"
)

// Berth's metadata keys. A prefix is followed by the name of a pod or an application.
const (
	KeyPodPrefix            = "berth-pod-"
	KeyApplicationPrefix    = "berth-app-"
	KeyContainerDeclaration = "berth-container-declaration"
	KeyKonletDeclaration    = "gce-container-declaration"
	KeyRestartPrefix        = "berth-restart-"
	KeyRetryPrefix          = "berth-retry-"
	KeyRollbackPrefix       = "berth-rollback-"
	KeyBlockProjectPods     = "berth-block-project-pods"
	// KeyPackage is read by the startup script that installs Berth, not by the agent.
	KeyPackage = "berth-package"
)

// KonletPodName is the name of the pod that a container declaration describes.
const KonletPodName Name = "container"

// KeyKind classifies a metadata key by its content.
type KeyKind int

const (
	// KeyKindUnknown is a key that is not one of Berth's.
	KeyKindUnknown KeyKind = iota
	// KeyKindPod holds the manifest of the pod that the key names.
	KeyKindPod
	// KeyKindDeclaration holds the container declaration of the pod KonletPodName.
	KeyKindDeclaration
	// KeyKindRestart holds a restart token. Each change of the token restarts the pod that the key names.
	KeyKindRestart
	// KeyKindRetry holds a retry token. Each change of the token retries the pod's manifest if that has failed.
	KeyKindRetry
	// KeyKindRollback holds a rollback token. Each change of the token rolls the pod back; see ParseRollbackToken.
	KeyKindRollback
	// KeyKindSetting holds a setting that belongs to no pod.
	KeyKindSetting
	// KeyKindApplication holds the manifest of the application that the key names, which declares several pods.
	KeyKindApplication
)

// keyDefinition is one row of keyTable.
type keyDefinition struct {
	// key is a whole key, or a prefix of a pod name if isPrefix is set.
	key      string
	isPrefix bool
	kind     KeyKind
	// podName is the pod to which a whole key refers, if any.
	podName Name
	// sources are the sources in which the key takes effect.
	sources []Source
}

// keyTable defines all of Berth's keys. Keys that can hold the manifest of the same pod are in descending precedence.
var keyTable = []keyDefinition{
	{key: KeyPodPrefix, isPrefix: true, kind: KeyKindPod, sources: []Source{SourceInstance, SourceConsul, SourceProject}},
	{key: KeyApplicationPrefix, isPrefix: true, kind: KeyKindApplication, sources: []Source{SourceInstance, SourceConsul, SourceProject}},
	{key: KeyContainerDeclaration, kind: KeyKindDeclaration, podName: KonletPodName, sources: []Source{SourceInstance, SourceProject}},
	{key: KeyKonletDeclaration, kind: KeyKindDeclaration, podName: KonletPodName, sources: []Source{SourceInstance}},
	{key: KeyRestartPrefix, isPrefix: true, kind: KeyKindRestart, sources: []Source{SourceInstance, SourceConsul}},
	{key: KeyRetryPrefix, isPrefix: true, kind: KeyKindRetry, sources: []Source{SourceInstance, SourceConsul}},
	{key: KeyRollbackPrefix, isPrefix: true, kind: KeyKindRollback, sources: []Source{SourceInstance, SourceConsul}},
	{key: KeyBlockProjectPods, kind: KeyKindSetting, sources: []Source{SourceInstance, SourceProject}},
	{key: KeyPackage, kind: KeyKindSetting, sources: []Source{SourceInstance, SourceProject}},
}

// KeyInfo describes one metadata key.
type KeyInfo struct {
	Kind KeyKind
	// PodName is the pod or application to which the key refers, if any. It has not been validated with ParseName.
	PodName Name
	sources []Source
}

// ClassifyKey describes key. For a key that is not one of Berth's, it returns the zero KeyInfo.
func ClassifyKey(key string) KeyInfo {
	for _, definition := range keyTable {
		if suffix, ok := strings.CutPrefix(key, definition.key); ok && definition.isPrefix {
			return KeyInfo{Kind: definition.kind, PodName: Name(suffix), sources: definition.sources}
		}
		if key == definition.key {
			return KeyInfo{Kind: definition.kind, PodName: definition.podName, sources: definition.sources}
		}
	}
	return KeyInfo{}
}

// AppliesIn reports whether the key takes effect in source.
func (k KeyInfo) AppliesIn(source Source) bool { return slices.Contains(k.sources, source) }

// HoldsManifest reports whether the value of a key of this kind is the manifest of one pod.
func (k KeyKind) HoldsManifest() bool { return k == KeyKindPod || k == KeyKindDeclaration }

// HoldsToken reports whether the value of a key of this kind is a token, each change of which requests an operation.
func (k KeyKind) HoldsToken() bool {
	return k == KeyKindRestart || k == KeyKindRetry || k == KeyKindRollback
}

// ListTokenKeys returns the keys that can hold a token for the pod name.
func ListTokenKeys(name Name) []string {
	var keys []string
	for _, definition := range keyTable {
		if definition.kind.HoldsToken() {
			keys = append(keys, definition.key+string(name))
		}
	}
	return keys
}

// ListManifestKeys returns the keys that can hold the manifest of the pod name, in descending precedence.
func ListManifestKeys(name Name) []string {
	var keys []string
	for _, definition := range keyTable {
		switch {
		case !definition.kind.HoldsManifest():
		case definition.isPrefix:
			keys = append(keys, definition.key+string(name))
		case definition.podName == name:
			keys = append(keys, definition.key)
		}
	}
	return keys
}

// NameFromKey returns the pod whose manifest key holds, or false if key holds no manifest. The name has not been
// validated with ParseName.
func NameFromKey(key string) (Name, bool) {
	if info := ClassifyKey(key); info.Kind.HoldsManifest() {
		return info.PodName, true
	}
	return "", false
}

// ApplicationFromKey returns the application whose manifest key holds, or false if key is not berth-app-NAME. The name
// has not been validated with ParseName.
func ApplicationFromKey(key string) (Name, bool) {
	if info := ClassifyKey(key); info.Kind == KeyKindApplication {
		return info.PodName, true
	}
	return "", false
}
