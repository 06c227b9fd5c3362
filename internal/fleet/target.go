package fleet

import (
	"fmt"
	"slices"

	"berth/internal/pod"
)

// Kind is the operation that a Target requests.
type Kind int

// The kinds. The first two change a manifest key, and the others a token key.
const (
	KindDeploy Kind = iota
	KindDelete
	KindRestart
	KindRetry
	KindRollback
)

// Target is the desired value of one key on every node.
type Target struct {
	kind Kind
	// pod is the name of an application if isApplication is set.
	pod           pod.Name
	isApplication bool
	// members are the pods of the application that the target concerns, if they are known; see resolveMembers.
	members memberList
	key     string
	value   Value
	// hash is that of the manifest of a KindDeploy.
	hash pod.Hash
	// retryToken, unless empty, lets a KindDeploy retry on the nodes where the manifest may have failed before.
	retryToken string
	// sendsRetryToken is set in the copy of the target for such a node.
	sendsRetryToken bool
}

// NewDeployTarget returns a Target that sets key to manifest. The key must be that of a pod or an application.
func NewDeployTarget(key, manifest string) Target {
	return newManifestTarget(key, Value{Text: manifest, IsSet: true}).withDeclaredMembers(map[pod.Hash]memberList{})
}

// withDeclaredMembers returns a deploy target that waits for every pod of its application, also before the node reports it. cache
// has the members of the values that have been parsed.
func (t Target) withDeclaredMembers(cache map[pod.Hash]memberList) Target {
	if !t.isApplication || t.kind != KindDeploy {
		return t
	}
	cacheKey := t.hash + pod.Hash(t.key)
	if _, isCached := cache[cacheKey]; !isCached {
		cache[cacheKey] = parseMembers(t.key, t.value.Text)
	}
	t.members = cache[cacheKey]
	return t
}

// NewDeleteTarget returns a Target that deletes key, and so removes the pod that it declares. It also deletes the pod's tokens.
func NewDeleteTarget(key string) Target { return newManifestTarget(key, Value{}) }

func newManifestTarget(key string, value Value) Target {
	info := pod.ClassifyKey(key)
	target := Target{kind: KindDelete, pod: info.PodName, isApplication: info.Kind == pod.KeyKindApplication, key: key}
	if value.IsSet {
		target.kind = KindDeploy
		target.value = value
		target.hash = pod.ComputeHash(value.Text)
	}
	return target
}

// NewRestartTarget returns a Target that restarts the pod name. A node restarts it once per token.
func NewRestartTarget(name pod.Name, token string) Target {
	return newTokenTarget(KindRestart, pod.KeyRestartPrefix, name, token)
}

// NewRetryTarget returns a Target that retries the manifest of the pod name where it has failed, once per token.
func NewRetryTarget(name pod.Name, token string) Target {
	return newTokenTarget(KindRetry, pod.KeyRetryPrefix, name, token)
}

// NewRollbackTarget returns a Target that returns the pod name to the entry number of each node's own history, or to its
// previous good revision if number is 0. A node rolls back once per token.
func NewRollbackTarget(name pod.Name, token string, number int) Target {
	return newTokenTarget(KindRollback, pod.KeyRollbackPrefix, name, pod.FormatRollbackToken(token, number))
}

func newTokenTarget(kind Kind, keyPrefix string, name pod.Name, token string) Target {
	return Target{kind: kind, pod: name, key: keyPrefix + string(name), value: Value{Text: token, IsSet: true}}
}

// WithRetryToken returns a deploy target that also sends token to each node where the manifest may have failed before, and
// accepts only a later result from it. token must not have been used before.
func (t Target) WithRetryToken(token string) Target {
	t.retryToken = token
	return t
}

// Kind returns the requested operation.
func (t Target) Kind() Kind { return t.kind }

// Pod returns the name of the affected pod or application.
func (t Target) Pod() pod.Name { return t.pod }

// Key returns the metadata key to change.
func (t Target) Key() string { return t.key }

// Hash returns the intent hash of a KindDeploy, and is otherwise empty.
func (t Target) Hash() pod.Hash { return t.hash }

// Value returns the desired value of the key.
func (t Target) Value() Value { return t.value }

// AppliesToNewInstances reports whether nodes that are created later need the key too.
func (t Target) AppliesToNewInstances() bool { return !t.isToken() }

func (t Target) isToken() bool { return t.kind != KindDeploy && t.kind != KindDelete }

// getRollbackNumber returns the history number of a KindRollback, or 0 for the previous good revision.
func (t Target) getRollbackNumber() int {
	number, _ := pod.ParseRollbackToken(t.value.Text) // NewRollbackTarget formatted it
	return number
}

// buildEdit returns the write that applies the target to a node whose key has the value from.
func (t Target) buildEdit(from Value) Edit {
	edit := Edit{Key: t.key, From: from, To: t.value, Tokens: map[string]Value{}}
	if t.sendsRetryToken {
		edit.Tokens[pod.KeyRetryPrefix+string(t.pod)] = Value{Text: t.retryToken, IsSet: true}
	}
	if t.kind == KindDelete {
		for _, name := range append(t.members.listNames(), t.pod) {
			for _, key := range pod.ListTokenKeys(name) {
				edit.Tokens[key] = Value{}
			}
		}
	}
	// A node reads only the rollback tokens of pods. That of the application lets a later command resume.
	if t.kind == KindRollback {
		for _, name := range t.members.listNames() {
			edit.Tokens[pod.KeyRollbackPrefix+string(name)] = t.value
		}
	}
	return edit
}

func (t Target) String() string {
	switch t.kind {
	case KindDelete:
		return fmt.Sprintf("delete %s", t.DescribeSubject())
	case KindRestart:
		return fmt.Sprintf("restart %s with token %s", t.DescribeSubject(), t.value.Text)
	case KindRetry:
		return fmt.Sprintf("retry %s", t.DescribeSubject())
	case KindRollback:
		if number := t.getRollbackNumber(); number != 0 {
			return fmt.Sprintf("roll back %s to each node's revision %d", t.DescribeSubject(), number)
		}
		return fmt.Sprintf("roll back %s to each node's previous good revision", t.DescribeSubject())
	default:
		return fmt.Sprintf("deploy revision %s of %s", t.hash.Short(), t.DescribeSubject())
	}
}

// FindDeclaredTarget returns the Target for the highest-precedence key of node that declares the pod or application name. The
// key of an application's pod is known only once the node reports that pod.
func FindDeclaredTarget(node *Node, name pod.Name) (Target, bool) {
	status, _ := node.Report.FindPod(name)
	return findDeclaredTarget(node, name, status)
}

func findDeclaredTarget(node *Node, name pod.Name, status pod.Status) (Target, bool) {
	keys := append(pod.ListManifestKeys(name), pod.KeyApplicationPrefix+string(name))
	if status.Application != "" && status.Phase != pod.PhaseTerminating {
		keys = slices.Insert(keys, 0, pod.KeyApplicationPrefix+string(status.Application))
	}
	for _, key := range keys {
		if value := node.Value(key); value.IsSet {
			target := newManifestTarget(key, value)
			target.isApplication = target.isApplication && target.pod == name
			target.pod = name
			return target, true
		}
	}
	return Target{}, false
}
