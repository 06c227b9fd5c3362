// Package acl restricts Windows files to trusted principals: SYSTEM, Administrators, TrustedInstaller and the user that
// Berth runs as.
package acl

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

const (
	trustedInstallerSID = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"
	fileDeleteChild     = 0x40
	writeAccess         = windows.FILE_WRITE_DATA | windows.FILE_APPEND_DATA | fileDeleteChild | windows.DELETE |
		windows.WRITE_DAC | windows.WRITE_OWNER | windows.GENERIC_WRITE | windows.GENERIC_ALL
	anyAccess = ^windows.ACCESS_MASK(0)
)

// IsElevated reports whether this process has administrator rights, which includes running as SYSTEM. Token.IsElevated is
// equivalent on Windows, but returns false for an elevated process on Wine.
func IsElevated() bool {
	const limited = 3
	var kind, size uint32
	err := windows.GetTokenInformation(windows.GetCurrentProcessToken(), windows.TokenElevationType, (*byte)(unsafe.Pointer(&kind)), 4, &size)
	administrators, sidErr := windows.CreateWellKnownSid(windows.WinBuiltinAdministratorsSid)
	if err != nil || sidErr != nil || kind == limited {
		return false
	}
	member, _ := windows.Token(0).IsMember(administrators) // false on error
	return member
}

// CheckWritePermissions returns an error if an untrusted principal owns path or can write to it.
func CheckWritePermissions(path string) error {
	descriptor, err := readDescriptor(path, 0)
	if err != nil {
		return err
	}
	for _, sid := range append(listGrantees(descriptor, writeAccess, false), getOwner(descriptor)) {
		if !isTrusted(sid) {
			return fmt.Errorf("%v can write %s; use icacls to restrict write access to Administrators and SYSTEM", sid, path)
		}
	}
	return nil
}

// EnsurePrivateDir creates a directory that only trusted principals can access. Its content inherits the ACL.
//
// Under ProgramData, any user can create the directory first. An empty directory with an untrusted owner is replaced.
// Content with an untrusted owner is an error, because changing its ACL would not make it trustworthy.
func EnsurePrivateDir(path string) error {
	private, err := newPrivateDescriptor()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if ownerErr := checkOwner(path); ownerErr != nil && !errors.Is(ownerErr, fs.ErrNotExist) && syscall.Rmdir(path) != nil {
		return ownerErr
	}
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return err
	}
	attributes := windows.SecurityAttributes{SecurityDescriptor: private}
	attributes.Length = uint32(unsafe.Sizeof(attributes))
	if err := windows.CreateDirectory(name, &attributes); !errors.Is(err, fs.ErrExist) {
		return wrapPathError("create", path, err)
	}
	if err := checkOwner(path); err != nil {
		return err
	}
	if err := restrictACL(path, private); err != nil {
		return err
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if err := checkOwner(filepath.Join(path, entry.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return err
}

// newPrivateDescriptor returns a descriptor whose DACL inherits nothing and is inherited by all descendants.
func newPrivateDescriptor() (*windows.SECURITY_DESCRIPTOR, error) {
	sddl := "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"
	// When elevated, omit the user's own SID, which would also grant access to the user's non-elevated processes.
	if IsElevated() {
		sddl = "O:BA" + sddl
	} else if self, err := windows.GetCurrentProcessToken().GetTokenUser(); err != nil {
		return nil, err
	} else {
		sddl += "(A;OICI;FA;;;" + self.User.Sid.String() + ")"
	}
	return windows.SecurityDescriptorFromString(sddl)
}

// restrictACL replaces the DACL of path. It skips a DACL that is already private, because Windows propagates a change to
// every descendant.
func restrictACL(path string, private *windows.SECURITY_DESCRIPTOR) error {
	current, err := readDescriptor(path, 0)
	if err != nil {
		return err
	}
	if !isTrusted(getOwner(current)) { // unlike checkOwner, this follows links
		return newUntrustedOwnerError(path, getOwner(current))
	}
	control, _, err := current.Control()
	isRestricted := err == nil && control&windows.SE_DACL_PROTECTED != 0
	for _, sid := range listGrantees(current, anyAccess, true) {
		isRestricted = isRestricted && isTrusted(sid)
	}
	if isRestricted {
		return nil
	}
	dacl, _, err := private.DACL()
	if err != nil {
		return err
	}
	return withHandle(path, windows.READ_CONTROL|windows.WRITE_DAC|windows.FILE_LIST_DIRECTORY, 0, func(file windows.Handle) error {
		const securityInfo = windows.DACL_SECURITY_INFORMATION | windows.PROTECTED_DACL_SECURITY_INFORMATION
		if err := windows.SetSecurityInfo(file, windows.SE_FILE_OBJECT, securityInfo, nil, nil, dacl, nil); err != nil {
			return err
		}
		// SetSecurityInfo propagates the DACL to descendants, but Wine merges the parent's entries into it. This call sets
		// the exact DACL.
		return windows.SetKernelObjectSecurity(file, securityInfo, private)
	})
}

// checkOwner returns an error if the owner of path is untrusted. It does not follow links.
func checkOwner(path string) error {
	descriptor, err := readDescriptor(path, windows.FILE_FLAG_OPEN_REPARSE_POINT)
	if err == nil && !isTrusted(getOwner(descriptor)) {
		return newUntrustedOwnerError(path, getOwner(descriptor))
	}
	return err
}

func newUntrustedOwnerError(path string, owner *windows.SID) error {
	return fmt.Errorf("%s is owned by %v, not by Administrators or SYSTEM; inspect it and delete it", path, owner)
}

func readDescriptor(path string, flags uint32) (descriptor *windows.SECURITY_DESCRIPTOR, err error) {
	err = withHandle(path, windows.READ_CONTROL, flags, func(file windows.Handle) (err error) {
		const securityInfo = windows.OWNER_SECURITY_INFORMATION | windows.DACL_SECURITY_INFORMATION
		descriptor, err = windows.GetSecurityInfo(file, windows.SE_FILE_OBJECT, securityInfo)
		return err
	})
	return descriptor, err
}

func withHandle(path string, access, flags uint32, callback func(windows.Handle) error) error {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return err
	}
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	file, err := windows.CreateFile(name, access, share, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS|flags, 0)
	if err == nil {
		defer windows.CloseHandle(file)
		err = callback(file)
	}
	return wrapPathError("access the ACL of", path, err)
}

func wrapPathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// getEveryoneSID returns the SID that represents a missing owner or DACL, as on FAT.
func getEveryoneSID() *windows.SID {
	sid, _ := windows.CreateWellKnownSid(windows.WinWorldSid) // nil on error, which is also untrusted
	return sid
}

func getOwner(descriptor *windows.SECURITY_DESCRIPTOR) *windows.SID {
	if sid, _, err := descriptor.Owner(); err == nil && sid != nil {
		return sid
	}
	return getEveryoneSID()
}

// listGrantees returns the SIDs that are allowed any of rights. includeInheritOnly adds entries that apply only to children.
func listGrantees(descriptor *windows.SECURITY_DESCRIPTOR, rights windows.ACCESS_MASK, includeInheritOnly bool) []*windows.SID {
	dacl, _, err := descriptor.DACL()
	if err != nil || dacl == nil {
		return []*windows.SID{getEveryoneSID()}
	}
	var sids []*windows.SID
	for i := range uint32(dacl.AceCount) {
		var entry *windows.ACCESS_ALLOWED_ACE
		if windows.GetAce(dacl, i, &entry) != nil {
			return []*windows.SID{getEveryoneSID()}
		}
		applies := includeInheritOnly || entry.Header.AceFlags&windows.INHERIT_ONLY_ACE == 0
		if entry.Header.AceType == windows.ACCESS_ALLOWED_ACE_TYPE && applies && entry.Mask&rights != 0 {
			sids = append(sids, (*windows.SID)(unsafe.Pointer(&entry.SidStart)))
		}
	}
	return sids
}

func isTrusted(sid *windows.SID) bool {
	if sid == nil {
		return false
	}
	self, err := windows.GetCurrentProcessToken().GetTokenUser()
	return sid.IsWellKnown(windows.WinLocalSystemSid) || sid.IsWellKnown(windows.WinBuiltinAdministratorsSid) ||
		sid.String() == trustedInstallerSID || err == nil && sid.Equals(self.User.Sid)
}
