package process

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf16"
	"unsafe"

	"golang.org/x/sys/windows"

	"berth/internal/platform/executable"
)

// attributeJobList is PROC_THREAD_ATTRIBUTE_JOB_LIST.
const attributeJobList = 0x2000d

// Create creates a suspended process with its own hidden console. The process is in jobs, outermost first, from its creation.
func (parent Parent) Create(command Command, jobs ...Job) (*Process, error) {
	id, err := createSuspended(command.WithInterpreter(), windows.CREATE_NO_WINDOW, jobs)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", command.Argv[0], err)
	}
	return parent.Adopt(id), nil
}

// Start runs command in a new job that is nested in outerJobs, so that KillProcessTree can find its descendants.
func (parent Parent) Start(command Command, outerJobs ...Job) (*Process, error) {
	treeJob, err := newJob()
	if err != nil {
		return nil, err
	}
	child, err := parent.Create(command, append(outerJobs, treeJob)...)
	if err != nil {
		treeJob.Close()
		return nil, err
	}
	if err := child.id.Resume(); err != nil {
		child.Kill()
		treeJob.Close()
		return nil, err
	}
	child.treeJob = treeJob
	return child, nil
}

// WithInterpreter returns a copy of c that runs through PowerShell if Argv[0] is a PowerShell script.
func (c Command) WithInterpreter() Command {
	c.Argv = slices.Concat(executable.BuildArgv(c.Argv[0]), c.Argv[1:])
	return c
}

func createSuspended(command Command, flags uint32, jobs []Job) (ID, error) {
	program, line, err := buildCommandLine(command.Argv)
	if err != nil {
		return ID{}, err
	}
	programUTF16, programErr := windows.UTF16PtrFromString(program)
	lineUTF16, lineErr := windows.UTF16PtrFromString(line)
	dirUTF16, dirErr := windows.UTF16PtrFromString(cmp.Or(command.Dir, filepath.Dir(program)))
	if err := errors.Join(programErr, lineErr, dirErr); err != nil {
		return ID{}, err
	}

	nullDevice, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return ID{}, err
	}
	defer nullDevice.Close()
	self := windows.CurrentProcess()
	files := make([]windows.Handle, 3)
	for i := range files {
		file := nullDevice
		if i < len(command.Files) && command.Files[i] != nil {
			file = command.Files[i]
		}
		source := windows.Handle(file.Fd())
		if err := windows.DuplicateHandle(self, source, self, &files[i], 0, true, windows.DUPLICATE_SAME_ACCESS); err != nil {
			return ID{}, err
		}
		defer windows.CloseHandle(files[i])
	}

	attributes, err := windows.NewProcThreadAttributeList(2)
	if err != nil {
		return ID{}, err
	}
	defer attributes.Delete()
	const handleSize = unsafe.Sizeof(windows.Handle(0))
	err = errors.Join(
		attributes.Update(windows.PROC_THREAD_ATTRIBUTE_HANDLE_LIST, unsafe.Pointer(&files[0]), uintptr(len(files))*handleSize),
		attributes.Update(attributeJobList, unsafe.Pointer(&jobs[0]), uintptr(len(jobs))*handleSize),
	)
	if err != nil {
		return ID{}, err
	}
	startup := windows.StartupInfoEx{
		Cb:                      uint32(unsafe.Sizeof(windows.StartupInfoEx{})),
		Flags:                   windows.STARTF_USESTDHANDLES,
		StdInput:                files[0],
		StdOutput:               files[1],
		StdErr:                  files[2],
		ProcThreadAttributeList: attributes.List(),
	}
	flags |= windows.CREATE_SUSPENDED | windows.CREATE_UNICODE_ENVIRONMENT | windows.EXTENDED_STARTUPINFO_PRESENT
	envBlock := buildEnvironmentBlock(command.Env)
	var info windows.ProcessInformation
	err = windows.CreateProcess(programUTF16, lineUTF16, nil, nil, true, flags, &envBlock[0], dirUTF16, &startup.StartupInfo, &info)
	if err != nil {
		return ID{}, err
	}
	defer windows.CloseHandle(info.Process)
	defer windows.CloseHandle(info.Thread)
	return identifyByHandle(int(info.ProcessId), info.Process)
}

// buildCommandLine returns the executable and the command line that pass argv to a program. A batch file runs through
// cmd.exe, which has its own parsing rules and no way to escape a quote, a percent sign or a line break.
func buildCommandLine(argv []string) (program, line string, err error) {
	if ext := strings.ToLower(filepath.Ext(argv[0])); ext != ".cmd" && ext != ".bat" {
		return argv[0], windows.ComposeCommandLine(argv), nil
	}
	if _, err := os.Stat(argv[0]); err != nil {
		return "", "", err
	}
	args := slices.Clone(argv)
	for i, arg := range args {
		if strings.ContainsAny(arg, "\"%\r\n") {
			return "", "", fmt.Errorf(`argument %d has a ", a %% or a line break, which cmd.exe would interpret; pass it in a variable`, i)
		}
		if i == 0 || arg == "" || strings.ContainsAny(arg, " \t&|<>^(),;=!") {
			args[i] = `"` + arg + `"`
		}
	}
	program, err = getSystemProgramPath("cmd.exe")
	return program, `cmd.exe /d /v:off /s /c "` + strings.Join(args, " ") + `"`, err
}

func getSystemProgramPath(name string) (string, error) {
	dir, err := windows.GetSystemDirectory()
	return filepath.Join(dir, name), err
}

// buildEnvironmentBlock returns env as a Windows environment block: sorted and deduplicated by case-insensitive name.
func buildEnvironmentBlock(env []string) []uint16 {
	env = (&exec.Cmd{Env: append([]string{}, env...)}).Environ()
	getName := func(entry string) string {
		name, _, _ := strings.Cut(entry, "=")
		return strings.ToUpper(name)
	}
	slices.SortFunc(env, func(a, b string) int { return cmp.Compare(getName(a), getName(b)) })
	return utf16.Encode([]rune(strings.Join(env, "\x00") + "\x00\x00"))
}
