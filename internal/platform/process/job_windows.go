package process

import (
	"fmt"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// killTimeout limits the wait for killed processes to exit and release their files and ports.
const killTimeout = 10 * time.Second

// Job is a handle to a job object. The object is unnamed, so another user cannot create it first.
type Job windows.Handle

// NewJob creates a job whose processes are killed when its last handle closes. A limit of zero means no limit.
func NewJob(memoryBytes, milliCPUs int64) (Job, error) {
	job, err := newJob()
	if err != nil {
		return 0, err
	}
	if err := job.setLimits(memoryBytes, milliCPUs); err != nil {
		job.Close()
		return 0, fmt.Errorf("set job object limits: %w", err)
	}
	return job, nil
}

func (j Job) setLimits(memoryBytes, milliCPUs int64) error {
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	// A crash must terminate the process, and not open an error dialog that nobody can close.
	limits.BasicLimitInformation.LimitFlags |= windows.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
	if memoryBytes > 0 {
		limits.BasicLimitInformation.LimitFlags |= windows.JOB_OBJECT_LIMIT_JOB_MEMORY
		limits.JobMemoryLimit = uintptr(memoryBytes)
	}
	if err := j.setInformation(windows.JobObjectExtendedLimitInformation, &limits); err != nil || milliCPUs <= 0 {
		return err
	}
	const (
		rateControlEnable  = 0x1
		rateControlHardCap = 0x4
	)
	rateControl := struct{ flags, rate uint32 }{rateControlEnable | rateControlHardCap, computeCPURate(milliCPUs, runtime.NumCPU())}
	return j.setInformation(windows.JobObjectCpuRateControlInformation, &rateControl)
}

// computeCPURate converts milliCPUs to a fraction of all cpuCount processors, in hundredths of a percent.
func computeCPURate(milliCPUs int64, cpuCount int) uint32 {
	return uint32(max(min(milliCPUs, int64(cpuCount)*1000)*10/int64(cpuCount), 1))
}

func newJob() (Job, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return 0, fmt.Errorf("create job object: %w", err)
	}
	return Job(job), nil
}

// Close closes the handle.
func (j Job) Close() { _ = windows.CloseHandle(windows.Handle(j)) }

// Detach removes the job's limits and closes the handle, so that its processes keep running.
func (j Job) Detach() {
	// If this fails, Close kills the processes.
	_ = j.setInformation(windows.JobObjectExtendedLimitInformation, &windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION{})
	j.Close()
}

// AssignAndResume assigns the suspended process pid to the job, and resumes it.
func (j Job) AssignAndResume(pid int) error {
	const access = windows.PROCESS_SET_QUOTA | windows.PROCESS_TERMINATE | windows.PROCESS_SUSPEND_RESUME
	process, err := windows.OpenProcess(access, false, uint32(pid))
	if err != nil {
		return err
	}
	defer windows.CloseHandle(process)
	if err := windows.AssignProcessToJobObject(windows.Handle(j), process); err != nil {
		return err
	}
	return resumeProcess(process)
}

// Kill terminates all processes in the job, and waits up to killTimeout for them to exit.
func (j Job) Kill() error {
	var processes []windows.Handle
	for _, pid := range j.listPIDs() { // an unlisted process is still killed, but not waited for
		if process, err := windows.OpenProcess(windows.SYNCHRONIZE, false, uint32(pid)); err == nil {
			defer windows.CloseHandle(process)
			processes = append(processes, process)
		}
	}
	if err := windows.TerminateJobObject(windows.Handle(j), killedExitCode); err != nil {
		return fmt.Errorf("terminate job object: %w", err)
	}
	deadline := time.Now().Add(killTimeout)
	for _, process := range processes {
		if !waitForExit(process, time.Until(deadline)) {
			return fmt.Errorf("terminate job object: a process did not exit within %v", killTimeout)
		}
	}
	return nil
}

// MemoryUsage returns the committed memory of the job's processes in bytes, or 0 if it is unknown.
func (j Job) MemoryUsage() int64 {
	const memoryUsageInformation = 28
	var usage struct{ currentBytes, peakBytes uint64 }
	_ = j.queryInformation(memoryUsageInformation, &usage)
	return int64(usage.currentBytes)
}

func (j Job) setInformation[T any](class uintptr, info *T) error {
	return callKernel32("SetInformationJobObject", uintptr(j), class, uintptr(unsafe.Pointer(info)), unsafe.Sizeof(*info))
}

func (j Job) queryInformation[T any](class uintptr, info *T) error {
	return callKernel32("QueryInformationJobObject", uintptr(j), class, uintptr(unsafe.Pointer(info)), unsafe.Sizeof(*info), 0)
}
