package acl

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/windows"

	"berth/test/testutil"
)

func TestListGrantees_UntrustedAccess(t *testing.T) {
	isUntrusted := func(sid *windows.SID) bool { return !isTrusted(sid) }
	for sddl, expected := range map[string]struct{ untrustedOwner, untrustedWriter, untrustedAccess bool }{
		"O:BAD:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)": {},
		"O:BAD:(A;;FA;;;BA)(A;;FR;;;BU)":          {untrustedAccess: true},
		"O:SYD:(A;CI;0x116;;;BU)":                 {untrustedWriter: true, untrustedAccess: true}, // as in ProgramData
		"O:SYD:(A;OICIIO;GA;;;CO)":                {untrustedAccess: true},
		"O:SYD:(D;;FA;;;BU)":                      {},
		"O:S-1-5-21-1-2-3-1001D:P(A;;FA;;;BA)":    {untrustedOwner: true},
		"O:BA":                                    {untrustedWriter: true, untrustedAccess: true},
	} {
		descriptor := testutil.MustGet(windows.SecurityDescriptorFromString(sddl))
		got := expected
		got.untrustedOwner = isUntrusted(getOwner(descriptor))
		got.untrustedWriter = slices.ContainsFunc(listGrantees(descriptor, writeAccess, false), isUntrusted)
		got.untrustedAccess = slices.ContainsFunc(listGrantees(descriptor, anyAccess, true), isUntrusted)
		if got != expected {
			t.Errorf("%s: got %+v", sddl, got)
		}
	}
}

// setSecurityDescriptor sets the owner and DACL of path. It keeps the file open, because Wine discards them on close.
func setSecurityDescriptor(t *testing.T, path, sddl string) {
	const access = windows.READ_CONTROL | windows.WRITE_DAC | windows.WRITE_OWNER
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	name := windows.StringToUTF16Ptr(path)
	file := testutil.MustGet(windows.CreateFile(name, access, share, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS, 0))
	t.Cleanup(func() { windows.CloseHandle(file) })
	const securityInfo = windows.OWNER_SECURITY_INFORMATION | windows.DACL_SECURITY_INFORMATION
	descriptor := testutil.MustGet(windows.SecurityDescriptorFromString(sddl))
	testutil.RequireNoError(t, windows.SetKernelObjectSecurity(file, securityInfo, descriptor))
}

func TestEnsurePrivateDir_RestrictsExistingDirectory(t *testing.T) {
	dir := t.TempDir()
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, "kept"), nil, 0o600))
	setSecurityDescriptor(t, dir, "O:BAD:(A;OICI;FA;;;WD)")
	if CheckWritePermissions(dir) == nil {
		t.Fatal("CheckWritePermissions accepted a directory that Everyone can write")
	}
	testutil.RequireNoError(t, EnsurePrivateDir(dir))
	for _, sid := range listGrantees(testutil.MustGet(readDescriptor(dir, 0)), anyAccess, true) {
		if !isTrusted(sid) {
			t.Errorf("untrusted SID %v still has access", sid)
		}
	}
	testutil.MustGet(os.Stat(filepath.Join(dir, "kept")))
}
