package gce

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/cloudresourcemanager/v1"
	"google.golang.org/api/storage/v1"
)

// ViewerRole is the role that a VM's account needs on the bucket.
const ViewerRole = "roles/storage.objectViewer"

// policyVersion is the version of IAM policies that includes conditions.
const policyVersion = 3

// Access is whether an account can read an object. A greater value takes precedence.
type Access int

// The results of CheckAccess.
const (
	// AccessNotFound means that the bucket, the object and their project grant nothing. An ancestor of the project still could.
	AccessNotFound Access = iota
	// AccessUnknown means that a policy is unreadable, or that a grant depends on a group, a condition or a custom role.
	AccessUnknown
	AccessGranted
)

// binding is a role binding of a bucket or a project.
type binding struct {
	role         string
	members      []string
	hasCondition bool
}

// accessCheck evaluates policies for one service account. Testing the access would need the right to impersonate it.
type accessCheck struct {
	email string
	// getProjectBindings returns false if the policy of the project, which is an ID or a number, is unreadable.
	getProjectBindings func(project string) ([]binding, bool)
}

// CheckAccess reports whether the service account email can read the object name.
func (b *Bucket) CheckAccess(ctx context.Context, email, name string) Access {
	check := accessCheck{email: email}
	check.getProjectBindings = func(project string) ([]binding, bool) { return b.listProjectBindings(ctx, project) }
	access := AccessUnknown
	policy, err := sendOptionalRequest(ctx, b.storage.Buckets.GetIamPolicy(b.name).OptionsRequestedPolicyVersion(policyVersion))
	if err == nil {
		var bindings []binding
		for _, entry := range policy.Bindings {
			bindings = append(bindings, binding{role: entry.Role, members: entry.Members, hasCondition: entry.Condition != nil})
		}
		access = check.evaluateBindings(bindings, classifyReaderRole)
	}
	if access == AccessGranted {
		return access
	}
	// A bucket without uniform access grants the project's editors their access through each object's ACL.
	if object, err := sendOptionalRequest(ctx, b.storage.Objects.Get(b.name, name).Projection("full")); err == nil {
		for _, entry := range object.Acl {
			access = max(access, check.evaluateMember(convertACLEntity(entry.Entity)))
		}
	} else {
		access = AccessUnknown
	}
	if b.projectNumber == 0 {
		return max(access, AccessUnknown)
	}
	return max(access, check.evaluateProject(strconv.FormatUint(b.projectNumber, 10), classifyReaderRole))
}

func (b *Bucket) listProjectBindings(ctx context.Context, project string) (bindings []binding, isReadable bool) {
	options := &cloudresourcemanager.GetPolicyOptions{RequestedPolicyVersion: policyVersion}
	request := &cloudresourcemanager.GetIamPolicyRequest{Options: options}
	policy, err := sendOptionalRequest(ctx, b.resourceManager.Projects.GetIamPolicy(project, request))
	if err != nil {
		return nil, false
	}
	for _, entry := range policy.Bindings {
		bindings = append(bindings, binding{role: entry.Role, members: entry.Members, hasCondition: entry.Condition != nil})
	}
	return bindings, true
}

// classifyReaderRole reports whether role includes storage.objects.get. The basic roles do not.
func classifyReaderRole(role string) Access {
	switch strings.TrimPrefix(role, "roles/storage.") {
	case "objectViewer", "objectUser", "objectAdmin", "folderAdmin", "admin", "legacyObjectReader", "legacyObjectOwner":
		return AccessGranted
	}
	if !strings.HasPrefix(role, "roles/") {
		return AccessUnknown
	}
	return AccessNotFound
}

// evaluateBindings reports whether the account has a role that classifyRole accepts.
func (c accessCheck) evaluateBindings(bindings []binding, classifyRole func(string) Access) Access {
	access := AccessNotFound
	for _, b := range bindings {
		limit := classifyRole(b.role)
		if b.hasCondition {
			limit = min(limit, AccessUnknown)
		}
		for _, member := range b.members {
			if limit > access {
				access = max(access, min(limit, c.evaluateMember(member)))
			}
		}
	}
	return access
}

func (c accessCheck) evaluateProject(project string, classifyRole func(string) Access) Access {
	bindings, isReadable := c.getProjectBindings(project)
	if !isReadable {
		return AccessUnknown
	}
	return c.evaluateBindings(bindings, classifyRole)
}

// evaluateMember reports whether member, a principal of a policy, includes the account.
func (c accessCheck) evaluateMember(member string) Access {
	switch kind, value, _ := strings.Cut(member, ":"); kind {
	case "allUsers", "allAuthenticatedUsers":
		return AccessGranted
	case "serviceAccount":
		if strings.EqualFold(value, c.email) {
			return AccessGranted
		}
	case "group", "principalSet":
		return AccessUnknown
	case "projectOwner", "projectEditor", "projectViewer":
		basicRole := "roles/" + strings.ToLower(strings.TrimPrefix(kind, "project"))
		return c.evaluateProject(value, func(role string) Access {
			if role == basicRole {
				return AccessGranted
			}
			return AccessNotFound
		})
	}
	return AccessNotFound
}

// convertACLEntity returns the principal that corresponds to the entity of an ACL entry. Every role of an entry allows a read.
func convertACLEntity(entity string) string {
	for prefix, kind := range map[string]string{
		"user-": "serviceAccount", "group-": "group",
		"project-owners-": "projectOwner", "project-editors-": "projectEditor", "project-viewers-": "projectViewer",
	} {
		if value, hasPrefix := strings.CutPrefix(entity, prefix); hasPrefix {
			return kind + ":" + value
		}
	}
	return entity
}

// GrantAccess gives the service account email ViewerRole on the bucket, and preserves the other bindings.
func (b *Bucket) GrantAccess(ctx context.Context, email string) error {
	member := "serviceAccount:" + email
	err := retryOnConflict(ctx, func() (string, error) {
		policy, err := sendRequest(ctx, quotaCost{}, b.storage.Buckets.GetIamPolicy(b.name).OptionsRequestedPolicyVersion(policyVersion))
		if err != nil {
			return "", err
		}
		index := slices.IndexFunc(policy.Bindings, func(entry *storage.PolicyBindings) bool {
			return entry.Role == ViewerRole && entry.Condition == nil
		})
		if index < 0 {
			index = len(policy.Bindings)
			policy.Bindings = append(policy.Bindings, &storage.PolicyBindings{Role: ViewerRole})
		}
		if slices.Contains(policy.Bindings[index].Members, member) {
			return "", nil
		}
		policy.Bindings[index].Members = append(policy.Bindings[index].Members, member)
		_, err = sendRequest(ctx, quotaCost{}, b.storage.Buckets.SetIamPolicy(b.name, policy))
		return policy.Etag, err
	})
	if err != nil {
		return fmt.Errorf("grant %s on bucket %s to %s: %w", ViewerRole, b.name, email, err)
	}
	return nil
}
