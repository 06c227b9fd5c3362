package process

import (
	"os"
	"testing"
)

func TestComputeCPURate(t *testing.T) {
	for _, test := range []struct {
		milliCPUs int64
		cpuCount  int
		expected  uint32
	}{{500, 1, 5000}, {1000, 4, 2500}, {1, 64, 1}, {1 << 62, 2, 10000}} {
		if actual := computeCPURate(test.milliCPUs, test.cpuCount); actual != test.expected {
			t.Errorf("%+v: got %d", test, actual)
		}
	}
}

func TestAdopt_ReusedPID(t *testing.T) {
	adopted := Parent{}.Adopt(ID{PID: os.Getpid(), StartTime: 1})
	adopted.Kill()
	if status := adopted.Wait(); !status.Lost {
		t.Errorf("expected a lost exit status, got %+v", status)
	}
}
