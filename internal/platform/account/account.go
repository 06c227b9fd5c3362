// Package account looks up host users by name. It does not use cgo, but also finds users that exist only in NSS, such as
// OS Login users.
package account

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"
)

const nssTimeout = 30 * time.Second

// Account holds the IDs and the home directory of a user.
type Account struct {
	UID, GID uint32
	// Groups lists all group IDs of the user, including GID.
	Groups  []uint32
	HomeDir string
}

// CanSwitchUser reports whether Berth can run a process as another user. It is false on Windows and without root.
func CanSwitchUser() bool { return os.Geteuid() == 0 }

// Lookup returns the account that a process runs as. It returns nil, meaning Berth's own user, if name is empty or
// CanSwitchUser is false. An unknown user is not a permanent error, because the user may be created later.
func Lookup(ctx context.Context, name string) (*Account, error) {
	if name == "" || !CanSwitchUser() {
		return nil, nil
	}
	entry, groups, err := lookupInFiles(name)
	if _, unknown := errors.AsType[user.UnknownUserError](err); unknown {
		entry, groups, err = lookupInNSS(ctx, name)
	}
	if err != nil {
		return nil, fmt.Errorf("user %q: %w", name, err)
	}
	var ids []uint32
	for _, text := range append([]string{entry.Uid, entry.Gid}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("user %q: %w", name, err)
		}
		ids = append(ids, uint32(id))
	}
	return &Account{UID: ids[0], GID: ids[1], Groups: slices.Compact(slices.Sorted(slices.Values(ids[1:]))), HomeDir: entry.HomeDir}, nil
}

func lookupInFiles(name string) (*user.User, []string, error) {
	entry, err := user.Lookup(name)
	if err != nil {
		return nil, nil, err
	}
	groups, err := entry.GroupIds()
	return entry, groups, err
}

func lookupInNSS(ctx context.Context, name string) (*user.User, []string, error) {
	ctx, cancel := context.WithTimeout(ctx, nssTimeout)
	defer cancel()
	line, _ := exec.CommandContext(ctx, "getent", "passwd", "--", name).Output() // on failure, the output is empty
	if ctx.Err() != nil {
		return nil, nil, ctx.Err()
	}
	// getent also accepts a UID. Require the name to match, because the deploy policy authorized the name.
	fields := strings.Split(string(line), ":")
	if len(fields) < 7 || fields[0] != name {
		return nil, nil, errors.New("no such user on this VM; create it, because Berth does not create users")
	}
	groups, err := exec.CommandContext(ctx, "id", "-G", "--", name).Output()
	if err != nil {
		return nil, nil, fmt.Errorf("list groups: %w", err)
	}
	return &user.User{Uid: fields[2], Gid: fields[3], HomeDir: fields[5]}, strings.Fields(string(groups)), nil
}
