package trust

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// grants maps a user name or UID to the email addresses that may deploy as that user.
type grants map[string][]string

func parseGrants(data []byte) (grants, error) {
	var file struct {
		Groups map[string][]string `yaml:"groups"`
		Apps   map[string][]string `yaml:"apps"`
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&file); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if len(file.Apps) == 0 {
		return nil, errors.New("`apps` is missing or empty, so the policy grants nothing")
	}
	userGrants := grants{}
	for user, groups := range file.Apps {
		for _, group := range groups {
			for _, email := range file.Groups[group] {
				userGrants[user] = append(userGrants[user], strings.ToLower(email))
			}
		}
	}
	return userGrants, nil
}

// Authorize enforces the deploy policy, if one is configured: signer needs a grant for every user that spec runs as. A pod
// that can exceed the privileges of its users needs the grant for root instead.
func (p *Policy) Authorize(signer Signer, spec *pod.Spec) error {
	state := p.loadSnapshot()
	if state.err != nil || state.grants == nil {
		return state.err
	}
	requiredUsers := listPodUsers(spec)
	explanation := ""
	if reason := findRootRequirement(spec); reason != "" {
		requiredUsers = []string{rootUser}
		explanation = "; the pod counts as root because " + reason
	}
	for _, user := range requiredUsers {
		if !slices.ContainsFunc(signer.Emails, func(email string) bool { return slices.Contains(state.grants[user], email) }) {
			return errdefs.Permanent(fmt.Errorf("the deploy policy does not let %v deploy as user %q%s", signer, user, explanation))
		}
	}
	return nil
}
