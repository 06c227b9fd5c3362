package admission

import (
	"fmt"
	"slices"

	"berth/internal/intent"
	"berth/internal/intent/manifest"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// application is the effective value of one key berth-app-NAME.
type application struct {
	name     pod.Name
	declared intent.LookupResult
	// admitted is the result of the checks of the value alone.
	admitted *admittedValue
	// rejection is admitted.err, or else a collision or a cycle with another key. It has a pod.Reason.
	rejection error
	// hasPods is set if any member has a record.
	hasPods bool
}

// admittedValue is the result of verifying, parsing and authorizing the value of an application. It is immutable.
type admittedValue struct {
	hash            pod.Hash
	trustGeneration string
	// members is empty if err is set.
	members []manifest.Member
	err     error
}

func (v *admittedValue) findMember(name pod.Name) *manifest.Member {
	return findMember(v.members, name)
}

func findMember(members []manifest.Member, name pod.Name) *manifest.Member {
	if index := slices.IndexFunc(members, func(member manifest.Member) bool { return member.Name == name }); index >= 0 {
		return &members[index]
	}
	return nil
}

// admitValue accepts either all members of declared or none.
func (c *Controller) admitValue(declared intent.LookupResult, trustGeneration string) *admittedValue {
	value := &admittedValue{hash: declared.Hash, trustGeneration: trustGeneration}
	file, signer, err := c.verifyAndParse(declared.Declaration)
	if err != nil {
		value.err = err
		return value
	}
	for i := range file.Members {
		if err := c.authorizeSpec(signer, &file.Members[i].Spec); err != nil {
			value.err = fmt.Errorf("pod %s: %w", file.Members[i].Name, err)
			return value
		}
	}
	value.members = file.Members
	return value
}

// resolveMember returns the intent that app has for the pod of record, or false if it has none.
//
// A rejected value has no list of members, so it applies to the pods whose records name app, and leaves them unchanged.
// If there is none, it applies to a record with the name of app, which has no pod and only reports the rejection.
func (c *Controller) resolveMember(app *application, record *lifecycle.Record) (lifecycle.Intent, bool) {
	desired := lifecycle.Intent{
		Presence:        lifecycle.PresencePresent,
		Declaration:     app.declared.Declaration,
		Hash:            app.declared.Hash,
		Warnings:        app.declared.Warnings,
		TrustGeneration: app.admitted.trustGeneration,
	}
	switch member := app.admitted.findMember(record.Name); {
	case app.rejection == nil && member != nil:
		desired.Spec = &member.Spec
		desired.Warnings = slices.Concat(desired.Warnings, member.Warnings)
	case app.rejection != nil && (isMemberRecord(record, app.name) || record.Name == app.name && !app.hasPods):
		desired = rejectIntent(desired, app.rejection)
	default:
		return lifecycle.Intent{}, false
	}
	if _, isCached := c.getCachedResult(record.Name, app.declared); !isCached {
		c.reportUntrusted(record, desired, nil)
		c.setCachedResult(record.Name, desired)
	}

	getTokens := func(keyPrefix string) lifecycle.TokenPair {
		return lifecycle.TokenPair{
			Pod:         c.deps.Intents.GetToken(keyPrefix, record.Name, desired.Source),
			Application: c.deps.Intents.GetToken(keyPrefix, app.name, desired.Source),
		}
	}
	desired.Membership = lifecycle.Membership{
		Application: app.name, RestartTokens: getTokens(pod.KeyRestartPrefix), RetryTokens: getTokens(pod.KeyRetryPrefix),
	}
	desired.RestartToken = desired.Membership.RestartTokens.SelectToken(record.Membership.RestartTokens, record.Restart.Token)
	desired.RetryToken = desired.Membership.RetryTokens.SelectToken(record.Membership.RetryTokens, record.RetryToken)
	desired.RollbackToken = c.deps.Intents.GetToken(pod.KeyRollbackPrefix, record.Name, desired.Source)
	return desired, true
}

// isMemberRecord reports whether record is that of a pod of the application name, and is not being removed.
func isMemberRecord(record *lifecycle.Record, name pod.Name) bool {
	return record.Membership.Application == name && !record.IsApplicationEntry() && !record.IsTerminating()
}
