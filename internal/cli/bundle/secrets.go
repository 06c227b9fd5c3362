package bundle

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/mattn/go-shellwords"

	"berth/internal/intent/manifest/compose/embedded"
	"berth/internal/pod"
)

// MaxSecretBytes is the size limit of a payload in Secret Manager.
const MaxSecretBytes = 64 << 10

// Secret is a payload that the value refers to. It holds one file, or the values of one service, so that a change of a
// password updates only the services that use it.
type Secret struct {
	// ID is a valid name of a secret. It depends only on the project's name and on what the payload is for.
	ID      string
	Payload []byte
}

// formatPendingReference returns what stands for a version of the secret id until BindSecrets. No version has the number 0.
func formatPendingReference(id string) string {
	return embedded.FormatSecretReference(pod.SecretRef{Name: id + ":0"})
}

// BindSecrets returns text, which derives from Bundle.Text, with its references to each Secret replaced by references to
// versionNames[Secret.ID].
func BindSecrets(text string, versionNames map[string]string) string {
	for id, versionName := range versionNames {
		text = strings.ReplaceAll(text, formatPendingReference(id), embedded.FormatSecretReference(pod.SecretRef{Name: versionName}))
	}
	return text
}

// addSecret adds a secret with payload and returns the reference to it. purpose is unique in the project, and label is the part
// of it that the ID shows.
func (l *loader) addSecret(position origin, purpose, label, payload string) string {
	const maxPrefixLength = 200
	if len(payload) > MaxSecretBytes {
		l.addError(position, "its secret would have %s, and Secret Manager's limit is %s",
			formatKiB(int64(len(payload))), formatKiB(MaxSecretBytes))
	}
	project := l.Bundle.ProjectName
	prefix := regexp.MustCompile(`[^\w]+`).ReplaceAllString("berth-"+project+"-"+label, "-")
	id := prefix[:min(len(prefix), maxPrefixLength)] + "-" + string(pod.ComputeHash(project + "\n" + purpose))[:8]
	l.Secrets = append(l.Secrets, Secret{ID: id, Payload: []byte(payload)})
	return formatPendingReference(id)
}

// hasVariables reports whether n is a scalar that has the value of a variable in it.
func (n *node) hasVariables() bool { return n.getText() != "" && len(n.variables) > 0 }

// extractSecrets replaces each value that comes from a variable, and that a process of a service receives, by a reference.
func (l *loader) extractSecrets(project *node) {
	if l.InlineSecrets {
		return
	}
	for _, service := range listServices(project) {
		l.extractServiceSecrets(service.key, service.value)
		l.omitPasswords(service.value.getField("labels"), service.value.getField("annotations"),
			service.value.getField("deploy").getField("labels"), service.value.getField("logging").getField("options"))
	}
	for _, volume := range project.getField("volumes").listEntries() {
		volume.value.getField("driver_opts").visitScalars(func(option *node) {
			if hasPasswordVariable(option) {
				l.addError(option.origin, "a password here would be readable in metadata; mount the filesystem on the VM, or pass --inline-env")
			}
		})
	}
}

func (l *loader) extractServiceSecrets(name string, service *node) {
	scalars := map[string]*node{}
	addArguments := func(prefix string, arguments []*node) {
		for index, argument := range arguments {
			scalars[fmt.Sprintf("%s.%d", prefix, index)] = argument
		}
	}
	addProcess := func(prefix string, process *node) {
		convertListToMap(process.getField("environment"), splitAssignment)
		for _, variable := range process.getField("environment").listEntries() {
			scalars[prefix+"environment."+variable.key] = variable.value
		}
		for _, key := range []string{"command", "entrypoint"} {
			addArguments(prefix+key, l.splitCommand(process, key))
		}
	}
	addProcess("", service)
	for _, key := range []string{"pre_start", "post_start", "pre_stop"} {
		for index, hook := range service.getField(key).listItems() {
			addProcess(fmt.Sprintf("%s.%d.", key, index), hook)
		}
	}
	healthCheck := service.getField("healthcheck")
	if test := healthCheck.getField("test"); test.hasVariables() {
		healthCheck.setField("test", newList(test.origin, newScalar(test.origin, "CMD-SHELL"), test))
	}
	if test := healthCheck.getField("test").listItems(); len(test) > 1 {
		addArguments("healthcheck", test[1:])
	}

	fields := map[string]string{}
	for key, scalar := range scalars {
		if _, isReference := embedded.ParseSecretReference(scalar.text); scalar.hasVariables() && !isReference {
			fields[key] = scalar.text
		}
	}
	if len(fields) == 0 {
		return
	}
	payload, _ := json.Marshal(fields) // cannot fail for strings; the keys are sorted
	reference := l.addSecret(service.origin, "service "+name, name, string(payload))
	for key := range fields {
		*scalars[key] = *newScalar(scalars[key].origin, reference+"#"+key)
	}
}

// splitCommand returns the arguments in the field key of process. It converts a string with variables to a list, in which only
// the words that the file does not spell out come from variables.
func (l *loader) splitCommand(process *node, key string) []*node {
	command := process.getField(key)
	if !command.hasVariables() {
		return command.listItems()
	}
	parser := &shellwords.Parser{}
	words, err := parser.Parse(command.text)
	if err == nil && parser.Position >= 0 {
		l.addWarning(command.origin, "as in Docker Compose, it ends at the first ; & | < or > outside quotes, also in a variable's value; "+
			"write it as a list")
	} else if err != nil {
		l.addError(command.origin, "has an unclosed quote or parenthesis after its variables are substituted; write it as a list")
	}
	list := newList(command.origin)
	for _, word := range words {
		argument := command.withText(word)
		if strings.Contains(command.literalText, word) {
			argument.variables = nil
		}
		list.items = append(list.items, argument)
	}
	process.setField(key, list)
	return list.items
}

// omitPasswords deletes the entries that have a password from maps, which no process receives and which cannot refer to a secret.
func (l *loader) omitPasswords(maps ...*node) {
	for _, parent := range maps {
		convertListToMap(parent, splitAssignment)
		for _, field := range parent.listEntries() {
			if hasPasswordVariable(field.value) {
				l.addWarning(field.value.origin, "omitted, because a password here would be readable in metadata; --inline-env keeps it")
				parent.removeField(field.key)
			}
		}
	}
}

// hasPasswordVariable reports whether scalar has the value of a variable, and either that is named like a credential or scalar has
// a URL with a password.
func hasPasswordVariable(scalar *node) bool {
	const pattern = `(?i)password|passwd|passphrase|secret|token|credential|(^|_)(pass|pw|key|apikey|auth|users|dsn)$|_pwd$`
	const urlPattern = `://[^/\s:@]*:[^\s@]+@`
	return scalar.hasVariables() && (slices.ContainsFunc(scalar.variables, regexp.MustCompile(pattern).MatchString) ||
		regexp.MustCompile(urlPattern).MatchString(scalar.text))
}
