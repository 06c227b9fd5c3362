package oci

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/platform/process"
	"berth/internal/platform/rootdir"
	"berth/test/testutil"
)

func TestCheckCommand(t *testing.T) {
	dir := t.TempDir()
	testutil.RunShell(t, dir, `mkdir a b a/tool; echo '#! /b/tool -x' | tee a/plain a/shadowed b/shadowed b/tool >b/private
		cp /bin/sh b/dynamic; printf '#!/b/tool\r\n' >b/crlf; echo text >b/text; chmod 755 b/*; chmod 700 b/private; ln -s /b/tool a/link`)
	root := testutil.MustGet(rootdir.Open(dir))
	defer root.Close()
	for name, expected := range map[string]error{
		"tool": nil, "link": nil, "shadowed": nil, "../b/tool": nil,
		"typo": process.ErrCommandNotFound, "": process.ErrCommandNotFound, "/bin/sh": process.ErrCommandNotFound,
		"dynamic": process.ErrCommandNotFound, "crlf": process.ErrCommandNotFound,
		"plain": process.ErrCannotExecute, "private": process.ErrCannotExecute, "text": process.ErrCannotExecute, "/a": process.ErrCannotExecute,
	} {
		err := CheckCommand(root, &specs.Process{Args: []string{name}, Env: []string{"PATH=/a:/b"}, Cwd: "/a", User: specs.User{UID: 5, GID: 5}})
		if !errors.Is(err, expected) {
			t.Errorf("%q: got %v, expected %v", name, err, expected)
		}
	}
}

func FuzzParseInterpreter(f *testing.F) {
	f.Add([]byte("#!/bin/sh -e\n"))
	f.Add(testutil.MustGet(os.ReadFile("/bin/sh"))[:1024])
	f.Fuzz(func(t *testing.T, content []byte) {
		if interpreter, _ := parseInterpreter(content); strings.Contains(interpreter, "\x00") || !strings.Contains(string(content), interpreter) {
			t.Errorf("interpreter %q is not a string of the content", interpreter)
		}
	})
}
