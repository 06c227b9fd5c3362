package bootwait

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/test/testutil"
	"berth/test/testutil/systemd"
)

func TestMain(m *testing.M) { systemd.Main(m) }

// blockingService returns a unit file for a service that stays in the state activating until a line is written to fifo.
func blockingService(fifo, unit string) string {
	return "[Unit]\n" + unit + "\n[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=sh -c 'read _ </" + fifo + "'\n"
}

// asyncWait receives each reason that a background Wait call reports, followed by "passed" or the error text.
type asyncWait chan string

func startWait(t *testing.T, waiter *Waiter, paths ...string) asyncWait {
	w := make(asyncWait, 100)
	go func() {
		if err := waiter.Wait(t.Context(), func(reason string) { w <- reason }, paths...); err != nil {
			w <- err.Error()
			return
		}
		w <- "passed"
	}()
	return w
}

func (w asyncWait) assertReason(t *testing.T, expected string) {
	t.Helper()
	select {
	case got := <-w:
		if !strings.Contains(got, expected) {
			t.Fatalf("got %q, expected %q", got, expected)
		}
	case <-time.After(30 * time.Second):
		t.Fatalf("timed out waiting for %q", expected)
	}
}

func bootWithScripts(m *systemd.Machine, run func(...string)) {
	m.EnableUnit("network.service", blockingService("network", ""))
	m.EnableUnit(startupScriptUnit, blockingService("script", "After=network.service"))
	m.EnableUnit(cloudInitUnit, blockingService("cloud", "After="+startupScriptUnit))
	m.EnableUnit("fifos.service",
		"[Unit]\nBefore=network.service dbus.service\n[Service]\nType=oneshot\nExecStart=mkfifo /network /script /cloud\n")
	m.Boot()
	run()
}

func TestWait_QueuedScriptsAndMounts(t *testing.T) {
	if !systemd.RunInMachine(t, bootWithScripts) {
		return
	}
	w := startWait(t, New("/run/berth"))
	w.assertReason(t, startupScriptUnit)
	testutil.RunShell(t, "", `test "$(systemctl is-active `+startupScriptUnit+`)" = inactive; echo >/network; echo >/script`)
	w.assertReason(t, cloudInitUnit)
	testutil.RunShell(t, "", `printf '%s\n' 'tmpfs /my\040data tmpfs defaults' >>/etc/fstab; echo >/cloud`)
	w.assertReason(t, "/my data is in /etc/fstab but is not mounted")
	testutil.RunShell(t, "", `mkdir '/my data'; mount '/my data'`)
	w.assertReason(t, "passed")

	// A script that is restarted manually after the boot blocks nothing, even after an agent restart.
	testutil.RunShell(t, "", "systemctl restart --no-block "+startupScriptUnit)
	startWait(t, New("/run/berth")).assertReason(t, "passed")
	startWait(t, New("/run/other")).assertReason(t, startupScriptUnit)
}

func TestSkipStartupScript_StillWaitsForMounts(t *testing.T) {
	if !systemd.RunInMachine(t, bootWithScripts) {
		return
	}
	testutil.RunShell(t, "", `echo 'tmpfs /data tmpfs defaults' >>/etc/fstab`)
	waiter := New("/run/berth")
	w := startWait(t, waiter)
	w.assertReason(t, startupScriptUnit)
	if err := New("/run/berth").SkipStartupScript(); err != nil || InStartupScript() {
		t.Fatalf("SkipStartupScript() = %v, InStartupScript() = %v", err, InStartupScript())
	}
	w.assertReason(t, "/data")
	restarted := startWait(t, New("/run/berth"))
	restarted.assertReason(t, "/data")

	ctx, cancel := context.WithCancel(t.Context())
	if err := waiter.Wait(ctx, func(string) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected context.Canceled", err)
	}
	testutil.RunShell(t, "", "mkdir /data; mount /data")
	w.assertReason(t, "passed")
	restarted.assertReason(t, "passed")
}

func TestWait_InsideStartupScript(t *testing.T) {
	if !systemd.RunInMachine(t, func(m *systemd.Machine, run func(...string)) {
		m.Boot()
		run()
	}) {
		return
	}
	if os.Getenv("INVOCATION_ID") != "" {
		startWait(t, New("/run/berth")).assertReason(t, "passed")
		return
	}
	testutil.RunShell(t, "", "systemd-run --pipe --wait --service-type=oneshot --unit="+startupScriptUnit+
		" -E BERTH_SANDBOX -E BERTH_SYSTEMD_INSIDE timeout 60 systemd-run --scope '"+strings.Join(os.Args, "' '")+"'"+
		"; test -e /run/berth/"+markerBootComplete)
}

func TestWait_OptionalMounts(t *testing.T) {
	if !systemd.RunInMachine(t, func(m *systemd.Machine, run func(...string)) {
		m.WriteFile("/etc/fstab", `# a comment
/swapfile none swap sw 0 0
tmpfs /mnt/slow tmpfs nofail,x-systemd.requires=slow.service 0 0
broken /mnt/broken nosuchfs nofail 0 0
tmpfs /mnt/manual tmpfs noauto 0 0
`, 0o644)
		m.EnableUnit("slow.service",
			"[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\nExecStart=sh -c 'until test -e /go; do sleep 0.02; done'\n")
		m.Boot()
		run()
	}) {
		return
	}
	testutil.RunShell(t, "", "systemctl start mnt-broken.mount || true; ln -s /mnt/broken /link")
	waiter := New("/run/berth")
	w := startWait(t, waiter, "/mnt/brokenness", "/")
	w.assertReason(t, "waiting for /mnt/slow to be mounted")
	testutil.RunShell(t, "", "touch /go")
	w.assertReason(t, "passed")
	startWait(t, waiter, "/link/db").assertReason(t, "/mnt/broken is in /etc/fstab")
	startWait(t, waiter, "/mnt").assertReason(t, "/mnt/broken is in /etc/fstab")
	manual := startWait(t, waiter, "/mnt/manual")
	manual.assertReason(t, "/mnt/manual is in /etc/fstab")
	testutil.RunShell(t, "", "mkdir -p /mnt/manual; mount /mnt/manual")
	manual.assertReason(t, "passed")
}

func TestWait_WithoutSystemd(t *testing.T) {
	startWait(t, New(t.TempDir()), "/nowhere").assertReason(t, "passed")
}

func TestParseFstab_FormattingVariants(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for i := range 200 {
		expected := fstabEntry{mountPoint: fmt.Sprintf("/mnt/a b%d", i), optional: i%2 == 0}
		options := pick("defaults", "ro,x-nofail", "")
		if expected.optional {
			options = pick("nofail", "discard,noauto", "nofail,rw 0 2")
		}
		prefix := pick("", "# a /b c\n", "  #x /y\r\n", "/swap swap swap sw\n", "\n") + pick("", " \t")
		fields := []string{"UUID=1", strings.ReplaceAll(expected.mountPoint, " ", `\040`) + pick("", "/"), "ext4", options}
		text := prefix + strings.Join(fields, pick(" ", "\t\t")) + pick("", "\n", "\r\n")
		if got := parseFstab(text); !slices.Equal(got, []fstabEntry{expected}) {
			t.Fatalf("parseFstab(%q) = %v, expected %v", text, got, expected)
		}
	}
}

func FuzzFstab(f *testing.F) {
	f.Add("UUID=1 /a\\040b/ ext4 nofail 0 2\n#\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, entry := range parseFstab(text) {
			if !filepath.IsAbs(entry.mountPoint) || filepath.Clean(entry.mountPoint) != entry.mountPoint {
				t.Errorf("parseFstab(%q) returned the invalid mount point %q", text, entry.mountPoint)
			}
		}
	})
}
