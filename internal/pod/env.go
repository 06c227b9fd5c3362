package pod

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// DownwardAPIValues holds the value of each FieldRef for one run.
type DownwardAPIValues map[FieldRef]string

// SecretLookup returns the entries of a secret that has already been fetched: one entry for a reference with a Key, all
// entries for a reference without one, and nil for a missing optional secret.
type SecretLookup func(SecretRef) map[string]string

// MaxExpansionBytes limits the text that $(VAR) expansion adds to one container. It equals the Linux limit on the
// arguments and environment of a process under the default stack size.
const MaxExpansionBytes = 2 << 20

// ResolvedContainer holds the settings of a container after secrets, field references and $(VAR) are substituted.
type ResolvedContainer struct {
	Command, Args []string
	// Env contains NAME=VALUE. Each name occurs once, at the index of its first entry and with the value of its last.
	Env []string
	// Mounts have their SubPath expanded. A variable can introduce "..", so the caller must prevent path traversal.
	Mounts []Mount
	// ExpansionLimitExceeded is set if expansion stopped at MaxExpansionBytes. The container must not be started.
	ExpansionLimitExceeded bool
	// SubPathError is set if a SubPath references a variable that has no usable value. The container must not be started,
	// because it would get the wrong part of the volume.
	SubPathError error
}

// Resolve substitutes fieldValues and secrets and, if ExpandVariables is set, expands $(VAR) as Kubernetes does: a
// variable can reference earlier variables, and the other fields can reference all of them. A variable whose field
// value or secret is missing is omitted. Either argument may be nil. Resolve does not modify c.
func (c *Container) Resolve(fieldValues DownwardAPIValues, lookupSecret SecretLookup) ResolvedContainer {
	env := environment{values: make(map[string]string, len(c.Env))}
	for _, variable := range c.Env {
		switch {
		case variable.Secret != nil:
			if lookupSecret != nil {
				env.setFromSecret(variable, lookupSecret(*variable.Secret))
			}
		case variable.FieldRef != "":
			if value, ok := fieldValues.Lookup(variable.FieldRef, variable.Divisor); ok {
				env.setVariable(variable.Name, value)
			}
		case c.ExpandVariables && !variable.NoExpand:
			env.setVariable(variable.Name, env.expandReferences(variable.Value))
		default:
			env.setVariable(variable.Name, variable.Value)
		}
	}

	resolved := ResolvedContainer{
		Command: c.SubstituteSecrets(c.Command, lookupSecret), Args: c.SubstituteSecrets(c.Args, lookupSecret), Mounts: slices.Clone(c.Mounts),
	}
	if c.ExpandVariables {
		for _, arguments := range [][]string{resolved.Command, resolved.Args} {
			for i := range arguments {
				arguments[i] = env.expandReferences(arguments[i])
			}
		}
	}
	for i := range resolved.Mounts {
		if mount := &resolved.Mounts[i]; mount.ExpandSubPath {
			var err error
			mount.SubPath, err = env.expandSubPath(mount.SubPath)
			mount.ExpandSubPath = false
			if err != nil && resolved.SubPathError == nil {
				resolved.SubPathError = fmt.Errorf("volume %s: %w", mount.Volume, err)
			}
		}
	}
	resolved.Env = env.appendEntries(nil)
	resolved.ExpansionLimitExceeded = env.expandedBytes > MaxExpansionBytes
	return resolved
}

// MergeEnv merges lists of NAME=VALUE. Each name has the index of its first entry and the value of its last. The result
// is never nil, so that it cannot make an exec.Cmd inherit the environment.
func MergeEnv(lists ...[]string) []string {
	env := environment{values: map[string]string{}}
	for _, entry := range slices.Concat(lists...) {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" {
			env.setVariable(name, value)
		}
	}
	return env.appendEntries(make([]string, 0, len(env.names)))
}

// environment is a set of variables in insertion order.
type environment struct {
	names  []string
	values map[string]string
	// expandedBytes is the total size of the values that expandReferences has substituted.
	expandedBytes int
	// onReference, if not nil, is called with the name in each $(NAME) that is expanded.
	onReference func(name string)
}

func (e *environment) setVariable(name, value string) {
	if _, ok := e.values[name]; !ok {
		e.names = append(e.names, name)
	}
	e.values[name] = value
}

func (e *environment) appendEntries(entries []string) []string {
	for _, name := range e.names {
		entries = append(entries, name+"="+e.values[name])
	}
	return entries
}

func (e *environment) setFromSecret(variable EnvVar, secretEntries map[string]string) {
	if variable.Secret.Key != "" {
		if value, ok := secretEntries[variable.Secret.Key]; ok {
			e.setVariable(variable.Name, value)
		}
		return
	}
	for _, key := range slices.Sorted(maps.Keys(secretEntries)) {
		// A key that is empty or contains "=" or NUL would set a different variable, or none.
		if key != "" && !strings.ContainsAny(key, "=\x00") {
			e.setVariable(variable.Name+key, secretEntries[key])
		}
	}
}

// expandReferences replaces each defined $(NAME) by its value and each $$ by $. Substituted values are not rescanned.
func (e *environment) expandReferences(text string) string {
	var output strings.Builder
	// After one failed search for ")" no other is made, which keeps the time linear.
	hasClosingParen := true
	for {
		before, after, found := strings.Cut(text, "$")
		output.WriteString(before)
		if !found {
			return output.String()
		}
		if hasClosingParen && strings.HasPrefix(after, "(") {
			name, remainder, isClosed := strings.Cut(after[1:], ")")
			if isClosed {
				output.WriteString(e.resolveReference(name))
				text = remainder
				continue
			}
			hasClosingParen = false
		}
		output.WriteByte('$')
		text = strings.TrimPrefix(after, "$")
	}
}

// expandSubPath expands a subPathExpr. It fails if a variable is undefined or names no directory. The error contains no value.
func (e *environment) expandSubPath(expression string) (subPath string, err error) {
	e.onReference = func(name string) {
		switch value, isDefined := e.values[name]; {
		case err != nil:
		case !isDefined:
			err = fmt.Errorf("subPathExpr references the variable %q, which the container's env does not define", name)
		case path.Clean("/"+value) == "/":
			err = fmt.Errorf("subPathExpr references the variable %q, which is empty or names no subdirectory", name)
		}
	}
	subPath = e.expandReferences(expression)
	e.onReference = nil
	return subPath, err
}

// resolveReference returns the value of name, or "$(NAME)" if it is undefined or MaxExpansionBytes is exceeded.
func (e *environment) resolveReference(name string) string {
	if e.onReference != nil {
		e.onReference(name)
	}
	value, ok := e.values[name]
	if ok && e.expandedBytes <= MaxExpansionBytes {
		e.expandedBytes += len(value)
		return value
	}
	return "$(" + name + ")"
}
