package secret

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// versionName identifies a secret version. An empty project is the VM's project, and an empty location is global.
type versionName struct {
	project, location, secret, id string
}

// parsedReference is a parsed pod.SecretRef.
type parsedReference struct {
	versionName
	// wholePayload is true if the key is a version, which selects the entire payload of that version.
	wholePayload bool
}

const (
	namePattern = `^(?:projects/([a-z0-9][a-z0-9.:-]*)/(?:locations/([a-z][a-z0-9-]*)/)?secrets/)?` +
		`([\w-]+)(?:(?::|/versions/)([\w-]+))?$`
	maxSecretIDLength = 255
)

var getNameRegexp = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(namePattern) })

// ValidateName returns a permanent error if name is not a valid secret name.
func ValidateName(name string) error {
	_, err := parseReference(pod.SecretRef{Name: name})
	return err
}

func parseReference(ref pod.SecretRef) (parsedReference, error) {
	match := getNameRegexp().FindStringSubmatch(ref.Name)
	if match == nil || len(match[3]) > maxSecretIDLength {
		return parsedReference{}, errdefs.Permanent(fmt.Errorf("secret %.300q: write NAME, NAME:VERSION or projects/PROJECT/secrets/NAME, "+
			"where NAME has up to %d letters, digits, '-' or '_'", ref.Name, maxSecretIDLength))
	}
	parsed := parsedReference{project: match[1], location: match[2], secret: match[3], id: match[4]}
	if isVersion(ref.Key) && (parsed.id == "" || parsed.id == ref.Key) {
		parsed.id = ref.Key
		parsed.wholePayload = true
	}
	parsed.id = cmp.Or(parsed.id, "latest")
	return parsed, nil
}

func isVersion(key string) bool {
	return key == "latest" || key != "" && strings.Trim(key, "0123456789") == ""
}

func (v versionName) buildAccessURL() string {
	host := "secretmanager.googleapis.com"
	parent := "projects/" + v.project
	if v.location != "" {
		host = "secretmanager." + v.location + ".rep.googleapis.com"
		parent += "/locations/" + v.location
	}
	return fmt.Sprintf("https://%s/v1/%s/secrets/%s/versions/%s:access", host, parent, v.secret, v.id)
}
