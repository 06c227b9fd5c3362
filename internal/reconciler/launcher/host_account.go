package launcher

import (
	"context"
	"errors"
	"slices"

	"berth/internal/platform/account"
	"berth/internal/platform/errdefs"
	"berth/internal/platform/process"
	"berth/internal/pod"
)

// ResolveHostAccount returns the account that an artifact's processes run as, or nil if the agent cannot switch users.
func ResolveHostAccount(ctx context.Context, security pod.Security) (*account.Account, error) {
	user, err := account.Lookup(ctx, security.HostUser)
	if err != nil || !account.CanSwitchUser() {
		return nil, err
	}
	if user == nil {
		user = &account.Account{HomeDir: "/root"}
	}
	if security.UID != nil {
		// The default GID equals the UID. GID 0, the default in a container, would grant access to files of the host.
		user = &account.Account{UID: *security.UID, GID: *security.UID, HomeDir: "/"}
	}
	if security.GID != nil {
		user.GID = *security.GID
	}
	if security.RunAsNonRoot && user.UID == 0 {
		return nil, errdefs.Permanent(errors.New("runAsNonRoot is set, but the process would run as root; set runAsUser"))
	}
	user.Groups = slices.Concat(user.Groups, security.Groups, []uint32{user.GID})
	slices.Sort(user.Groups)
	user.Groups = slices.Compact(user.Groups)
	return user, nil
}

// ConvertAccount returns the process credentials of user, or nil if user is nil.
func ConvertAccount(user *account.Account) *process.User {
	if user == nil {
		return nil
	}
	return &process.User{UID: user.UID, GID: user.GID, Groups: user.Groups}
}
