package oci

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"berth/internal/platform/process"
	"berth/internal/platform/rootdir"
)

const (
	// programHeaderBytes is the part of a program that the kernel reads to select its format.
	programHeaderBytes = 256
	// maxELFBytes limits what is parsed of an untrusted program. The name of its interpreter is in the first page.
	maxELFBytes = 64 << 10
)

// CheckCommand returns an error that wraps process.ErrCommandNotFound or process.ErrCannotExecute if processSpec cannot be
// started in root. The runtimes report that only as text, with an exit code that the command could also have.
func CheckCommand(root rootdir.Dir, processSpec *specs.Process) error {
	name := processSpec.Args[0]
	if _, info, err := statInRoot(root, processSpec.Cwd); err != nil || !info.IsDir() {
		return fmt.Errorf("%w %q: the working directory %q is not a directory in the container", process.ErrCannotExecute, name, processSpec.Cwd)
	}
	result := fmt.Errorf("%w: %q", process.ErrCommandNotFound, name)
	for _, candidate := range listProgramCandidates(processSpec) {
		resolved, info, err := statInRoot(root, candidate)
		switch {
		case err != nil || info.IsDir() && !strings.Contains(name, "/"):
		case !info.Mode().IsRegular() || !mayExecute(processSpec, info):
			result = fmt.Errorf("%w %q: permission denied", process.ErrCannotExecute, candidate)
		default:
			return checkProgram(root, resolved, processSpec.Cwd)
		}
	}
	return result
}

func statInRoot(root rootdir.Dir, name string) (resolved string, info fs.FileInfo, err error) {
	if resolved, err = root.Resolve(name); err == nil {
		info, err = root.Lstat(resolved)
	}
	return resolved, info, err
}

func listProgramCandidates(processSpec *specs.Process) []string {
	name := processSpec.Args[0]
	if strings.Contains(name, "/") {
		return []string{makeAbsolute(processSpec.Cwd, name)}
	}
	var candidates []string
	for _, entry := range processSpec.Env {
		if dirs, isPath := strings.CutPrefix(entry, "PATH="); isPath {
			for dir := range strings.SplitSeq(dirs, ":") {
				candidates = append(candidates, makeAbsolute(processSpec.Cwd, path.Join(dir, name)))
			}
		}
	}
	return candidates
}

// makeAbsolute does not clean the result, because ".." may follow a symbolic link.
func makeAbsolute(dir, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return strings.TrimSuffix(dir, "/") + "/" + name
}

// mayExecute applies the mode bits. The runtime still has the container's capabilities when it executes the program.
func mayExecute(processSpec *specs.Process, info fs.FileInfo) bool {
	owner := info.Sys().(*syscall.Stat_t)
	user := processSpec.User
	switch {
	case processSpec.Capabilities != nil && slices.Contains(processSpec.Capabilities.Effective, "CAP_DAC_OVERRIDE"):
		return info.Mode()&0o111 != 0
	case owner.Uid == user.UID:
		return info.Mode()&0o100 != 0
	case owner.Gid == user.GID || slices.Contains(user.AdditionalGids, owner.Gid):
		return info.Mode()&0o010 != 0
	}
	return info.Mode()&0o001 != 0
}

// checkProgram checks the mount, the format and the interpreter of program. It leaves an unreadable file to the runtime.
func checkProgram(root rootdir.Dir, program, workDir string) error {
	file := openProgram(root, program)
	if file == nil {
		return nil
	}
	defer file.Close()
	var mount unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &mount) == nil && mount.Flags&unix.ST_NOEXEC != 0 {
		return fmt.Errorf("%w %q: its filesystem is mounted with noexec", process.ErrCannotExecute, program)
	}
	content, _ := io.ReadAll(io.LimitReader(file, maxELFBytes)) // A failed read gives an unknown format.
	interpreter, isProgram := parseInterpreter(content)
	if !isProgram {
		return fmt.Errorf("%w %q: it is neither an ELF program nor a script with a #! line", process.ErrCannotExecute, program)
	}
	if interpreter == "" {
		return nil
	}
	if _, _, err := statInRoot(root, makeAbsolute(workDir, interpreter)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %q, the interpreter of %q", process.ErrCommandNotFound, interpreter, program)
	}
	return nil
}

func openProgram(root rootdir.Dir, program string) *os.File {
	dir, err := root.OpenDir(path.Dir(program))
	if err != nil {
		return nil
	}
	defer dir.Close()
	file, _ := rootdir.OpenRegular(dir, path.Base(program), os.O_RDONLY) // nil after an error
	return file
}

// parseInterpreter returns the interpreter of the script or the dynamically linked program that starts with content.
func parseInterpreter(content []byte) (interpreter string, isProgram bool) {
	if line, isScript := bytes.CutPrefix(content[:min(len(content), programHeaderBytes)], []byte("#!")); isScript {
		line = bytes.TrimLeft(line, " \t")
		if end := bytes.IndexAny(line, " \t\n\x00"); end >= 0 {
			line = line[:end]
		}
		return string(line), len(line) > 0
	}
	if !bytes.HasPrefix(content, []byte(elf.ELFMAG)) {
		return "", false
	}
	return parseELFInterpreter(content), true
}

// parseELFInterpreter returns the PT_INTERP of a 64-bit program, or "". elf.NewFile would also read the section table, which has
// no size limit and which the kernel ignores.
func parseELFInterpreter(content []byte) string {
	var header elf.Header64
	if _, err := binary.Decode(content, binary.NativeEndian, &header); err != nil || elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 {
		return ""
	}
	size := uint64(len(content))
	segments := make([]elf.Prog64, header.Phnum)
	if _, err := binary.Decode(content[min(header.Phoff, size):], binary.NativeEndian, segments); err != nil {
		return ""
	}
	for _, segment := range segments {
		if elf.ProgType(segment.Type) == elf.PT_INTERP {
			if name, _, isTerminated := bytes.Cut(content[min(segment.Off, size):], []byte{0}); isTerminated {
				return string(name)
			}
		}
	}
	return ""
}
