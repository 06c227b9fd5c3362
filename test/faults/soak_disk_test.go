//go:build linux

package faults

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"berth/internal/metadata"
	"berth/test/testutil"
	"berth/test/testutil/fakemetadata"
	"berth/test/testutil/loopdev"
	"berth/test/testutil/vm"
)

// stateDisk is an ext4 filesystem with the state directory, and a neighbor that can keep it full.
type stateDisk struct {
	v   *vm.VM
	dir string
	// keepsBytesFull and keepsInodesFull make refillSpace take whatever Berth has freed.
	keepsBytesFull, keepsInodesFull bool
	fileCount                       int
}

// mountDisks moves the state directory to a new stateDisk, and attaches the persistent disk "data".
func mountDisks(v *vm.VM) *stateDisk {
	disk := &stateDisk{v: v, dir: filepath.Join(v.Dir, "disk")}
	testutil.RunShell(v.T, v.Dir, "mount -t tmpfs mnt /mnt; "+loopdev.PrivateDevScript+`
		truncate -s 256M disk.img; mkfs.ext4 -q -m 0 -N 6144 disk.img; mkdir disk; mount -o loop,nobarrier disk.img disk
		mkdir disk/filler disk/host`)
	v.T.Cleanup(func() { _ = syscall.Unmount(disk.dir, syscall.MNT_DETACH) }) // the mount also ends with the sandbox
	v.StateDir = filepath.Join(disk.dir, "state")

	loopdev.Attach(v.T, v.Dir, "mkfs.ext4 -q img")
	machine := fakemetadata.DefaultMachine()
	machine.Disks = append(machine.Disks, metadata.Disk{DeviceName: "data", Mode: "READ_WRITE"})
	v.Metadata.SetMachine(machine)
	v.RequireNoError(os.WriteFile(disk.getBytesFile(), nil, 0o600))
	return disk
}

func (d *stateDisk) getBytesFile() string { return filepath.Join(d.dir, "bytes") }

func (d *stateDisk) getInodeFile(index int) string {
	return filepath.Join(d.dir, "filler", strconv.Itoa(index))
}

// fillBytes, fillInodes and freeSpace report whether they have changed the state of the disk.
func (d *stateDisk) fillBytes() bool { return d.beginFill(&d.keepsBytesFull) }

func (d *stateDisk) fillInodes() bool { return d.beginFill(&d.keepsInodesFull) }

func (d *stateDisk) beginFill(keepsFull *bool) bool {
	wasFull := *keepsFull
	*keepsFull = true
	d.refillSpace()
	return !wasFull
}

func (d *stateDisk) refillSpace() {
	for d.keepsInodesFull && d.checkFillError(syscall.Mknod(d.getInodeFile(d.fileCount), syscall.S_IFREG|0o600, 0)) {
		d.fileCount++
	}
	if !d.keepsBytesFull {
		return
	}
	file, err := os.OpenFile(d.getBytesFile(), os.O_WRONLY, 0)
	d.v.RequireNoError(err)
	defer file.Close()
	// A failed fallocate keeps the blocks that it has allocated.
	d.checkFillError(syscall.Fallocate(int(file.Fd()), 0, 0, 1<<30))
}

// checkFillError reports whether err is nil. It stops the test for any error but ENOSPC.
func (d *stateDisk) checkFillError(err error) bool {
	if !errors.Is(err, syscall.ENOSPC) {
		d.v.RequireNoError(err)
	}
	return err == nil
}

func (d *stateDisk) freeSpace() bool {
	wasFull := d.keepsBytesFull || d.keepsInodesFull
	d.keepsBytesFull = false
	d.keepsInodesFull = false
	d.v.RequireNoError(os.Truncate(d.getBytesFile(), 0))
	for ; d.fileCount > 0; d.fileCount-- {
		d.v.RequireNoError(os.Remove(d.getInodeFile(d.fileCount - 1)))
	}
	return wasFull
}
