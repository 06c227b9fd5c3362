package podlog

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"berth/test/testutil"
)

func TestWriter_FullDiskDropsOutputWithNotice(t *testing.T) {
	const written = 5000
	root := t.TempDir()
	testutil.RequireNoError(t, unix.Mount("tmpfs", root, "tmpfs", 0, "size=128k"))
	t.Cleanup(func() { testutil.RequireNoError(t, unix.Unmount(root, unix.MNT_DETACH)) })
	fillerPath := filepath.Join(root, "ballast")
	testutil.RequireNoError(t, os.WriteFile(fillerPath, make([]byte, 100<<10), 0o600))

	w := newTestWriter(t, root, 8<<20)
	for range written / 100 {
		w.Write(Stdout, bytes.Repeat([]byte("line\n"), 100))
	}
	testutil.RequireNoError(t, os.Remove(fillerPath))
	w.Write(Stdout, []byte("after\n"))

	lines := readAllLines(t, openTestReader(t, root, ReadOptions{}))
	kept := len(lines) - 2
	notice := lines[kept].Text
	if !bytes.HasPrefix(notice, fmt.Appendf(nil, "%d lines", written-kept)) || !bytes.Contains(notice, []byte("no space left")) {
		t.Errorf("%d lines were kept, and the notice is %q", kept, notice)
	}
	if kept == 0 || string(lines[kept-1].Text) != "line" || string(lines[kept+1].Text) != "after" {
		t.Errorf("the log ends %q", formatLines(lines[max(0, kept-1):]))
	}
}
