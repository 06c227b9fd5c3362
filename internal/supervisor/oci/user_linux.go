package oci

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/rootdir"
	"berth/internal/pod"
)

// maxAccountFileBytes limits the size of an image's /etc/passwd and /etc/group.
const maxAccountFileBytes = 8 << 20

// User holds the credentials and the home directory of a container's processes.
type User struct {
	specs.User
	Home string
}

// LookupUser resolves imageUser, the image's USER, in the /etc/passwd and /etc/group below rootDir. The IDs and names in
// security override the result.
func LookupUser(rootDir, imageUser string, security pod.Security) (User, error) {
	userSpec := cmp.Or(security.UserName, strings.TrimSuffix(imageUser, ":"))
	if security.UID != nil {
		userSpec = strconv.FormatUint(uint64(*security.UID), 10)
	}
	passwd, passwdErr := readAccountFile(rootDir, "etc/passwd")
	groups, groupErr := readAccountFile(rootDir, "etc/group")
	if err := errors.Join(passwdErr, groupErr); err != nil {
		return User{}, err
	}
	execUser, err := user.GetExecUser(userSpec, &user.ExecUser{Home: "/"}, bytes.NewReader(passwd), bytes.NewReader(groups))
	if err != nil {
		return User{}, errdefs.Permanent(fmt.Errorf("resolve the image's user: %w", err))
	}
	if security.RunAsNonRoot && execUser.Uid == 0 {
		return User{}, errdefs.Permanent(errors.New("runAsNonRoot is set, but the container would run as root; set runAsUser"))
	}
	result := User{UID: uint32(execUser.Uid), GID: uint32(execUser.Gid), Home: execUser.Home}
	if security.GID != nil {
		result.GID = *security.GID
	} else if security.GroupName != "" {
		gids, err := user.GetAdditionalGroups([]string{security.GroupName}, bytes.NewReader(groups))
		if err != nil {
			return User{}, errdefs.Permanent(fmt.Errorf("resolve runAsGroup in the image: %w", err))
		}
		result.GID = uint32(gids[0])
	}
	// The primary group is also a supplementary group, so that a setgid program cannot be used to drop it.
	result.AdditionalGids = append([]uint32{result.GID}, security.Groups...)
	gids, err := user.GetAdditionalGroups(security.GroupNames, bytes.NewReader(groups))
	if err != nil {
		return User{}, errdefs.Permanent(fmt.Errorf("resolve a supplementary group in the image: %w", err))
	}
	if !security.StrictGroups {
		gids = append(gids, execUser.Sgids...)
	}
	for _, gid := range gids {
		result.AdditionalGids = append(result.AdditionalGids, uint32(gid))
	}
	slices.Sort(result.AdditionalGids)
	result.AdditionalGids = slices.Compact(result.AdditionalGids)
	return result, nil
}

// readAccountFile reads the regular file name below rootDir, and resolves symbolic links as if rootDir were "/". A missing
// file is empty. It checks the type before it opens the file, because a running container can put a device there.
func readAccountFile(rootDir, name string) ([]byte, error) {
	root, err := os.Open(rootDir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	fd, err := unix.Openat2(int(root.Fd()), name, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT,
	})
	switch {
	case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read the image's /%s: %w", name, err)
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxAccountFileBytes {
		return nil, errdefs.Permanent(fmt.Errorf("the image's /%s is not a regular file of at most %d MiB", name, maxAccountFileBytes>>20))
	}
	return os.ReadFile(rootdir.GetDescriptorPath(file))
}
