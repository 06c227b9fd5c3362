package oci

import (
	"os"
	"path/filepath"
	"testing"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/test/testutil"
)

// newImageRoot returns a root directory whose /etc/passwd is an absolute symbolic link, which must resolve inside it.
func newImageRoot(t *testing.T) string {
	t.Helper()
	rootDir := t.TempDir()
	testutil.RequireNoError(t,
		os.Mkdir(filepath.Join(rootDir, "etc"), 0o755),
		os.WriteFile(filepath.Join(rootDir, "accounts"), []byte("root:x:0:0::/root:/bin/sh\napp:x:10:20::/home/app:/bin/sh\n"), 0o644),
		os.Symlink("/accounts", filepath.Join(rootDir, "etc/passwd")),
		os.WriteFile(filepath.Join(rootDir, "etc/group"), []byte("app:x:20:\nvideo:x:30:app\n"), 0o644),
	)
	return rootDir
}

func TestLookupUser(t *testing.T) {
	rootDir := newImageRoot(t)
	for _, test := range []struct {
		imageUser string
		security  pod.Security
		expected  User
	}{
		{expected: User{AdditionalGids: []uint32{0}, Home: "/root"}},
		{imageUser: "app", expected: User{UID: 10, GID: 20, AdditionalGids: []uint32{20, 30}, Home: "/home/app"}},
		{imageUser: "app:video", expected: User{UID: 10, GID: 30, AdditionalGids: []uint32{30}, Home: "/home/app"}},
		{
			imageUser: "root:video",
			security:  pod.Security{UserName: "app"},
			expected:  User{UID: 10, GID: 20, AdditionalGids: []uint32{20, 30}, Home: "/home/app"},
		},
		{security: pod.Security{GroupNames: []string{"video"}}, expected: User{AdditionalGids: []uint32{0, 30}, Home: "/root"}},
		{security: pod.Security{GroupName: "video"}, expected: User{GID: 30, AdditionalGids: []uint32{30}, Home: "/root"}},
		{
			imageUser: "app:video",
			security:  pod.Security{UID: new(uint32(99)), GID: new(uint32(7)), Groups: []uint32{7, 5}},
			expected:  User{UID: 99, GID: 7, AdditionalGids: []uint32{5, 7}, Home: "/"},
		},
	} {
		actual, err := LookupUser(rootDir, test.imageUser, test.security)
		testutil.RequireNoError(t, err)
		testutil.AssertDeepEqual(t, actual, test.expected)
	}
}

func TestLookupUser_PermanentErrors(t *testing.T) {
	rootDir := newImageRoot(t)
	_, err := LookupUser(rootDir, "unknown", pod.Security{})
	testutil.AssertEqual(t, "unknown user", errdefs.IsPermanent(err), true)
	_, err = LookupUser(rootDir, "root", pod.Security{RunAsNonRoot: true})
	testutil.AssertEqual(t, "root with RunAsNonRoot", errdefs.IsPermanent(err), true)
	for _, security := range []pod.Security{{UserName: "unknown"}, {GroupName: "unknown"}, {UserName: "root", RunAsNonRoot: true}} {
		if _, err := LookupUser(rootDir, "app", security); !errdefs.IsPermanent(err) {
			t.Errorf("%+v: expected a permanent error, got %v", security, err)
		}
	}

	groupFile := filepath.Join(rootDir, "etc/group")
	testutil.RequireNoError(t, os.Remove(groupFile), os.Mkdir(groupFile, 0o755))
	_, err = LookupUser(rootDir, "app", pod.Security{})
	testutil.AssertEqual(t, "directory at /etc/group", errdefs.IsPermanent(err), true)
}
