package cfg

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"berth/internal/resource/trust"
)

const canonicalFile = `[modules]
prune = false
[runtime]
path = crun
[registry]
plain_http = a.example:5000, b.example
[disk]
image_cap = 2G
min_free = 0
[logs]
command = logger -t "my pod # 1" ''
[trust]
keyring = keys/ring.gpg
artifact_auth = build
[network]
range = 10.9.0.0/16
drain_time = 1m
[consul]
token = a#b;c=d
`

const irregularFile = `; a comment
 [ Modules ]  # another
PRUNE: 'No'
prune = No
logs =
[RUNTIME]
Path="crun"
[registry]
plain-http = ["A.example:5000", 'b.example']
[disk]
	image_cap = 2048 MiB ; two
min_free = 0
[logs]
command = logger   -t 'my pod # 1' ""
[trust]
keyring = "./keys/ring.gpg"
artifact_auth = Build
[network]
range = 10.9.3.1/16
drain_time = 60 S
[consul]
token = "a#b;c=d"`

func TestLoad_SyntaxAndEncodingVariants(t *testing.T) {
	dir := t.TempDir()
	expected := Default()
	expected.Path = filepath.Join(dir, "berth.cfg")
	expected.Modules.Prune = false
	expected.Runtime.Path = "crun"
	expected.Registry.PlainHTTP = []string{"a.example:5000", "b.example"}
	expected.Disk.ImageCap = 2 << 30
	expected.Disk.MinFree = 0
	expected.Logs.Command = []string{"logger", "-t", "my pod # 1", ""}
	expected.Trust = trust.Options{KeyringPath: filepath.Join(dir, "keys", "ring.gpg"), ArtifactAuth: "build"}
	expected.Network = Network{Range: netip.MustParsePrefix("10.9.0.0/16"), DrainTime: time.Minute}
	expected.Consul.Token = "a#b;c=d"

	crlf := strings.ReplaceAll(canonicalFile, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, text := range map[string]string{
		"canonical": canonicalFile, "irregular": irregularFile, "BOM and CRLF": "\uFEFF" + crlf, "UTF-16": utf16,
	} {
		if err := os.WriteFile(expected.Path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := Load(expected.Path); err != nil || !reflect.DeepEqual(got, expected) {
			t.Errorf("%s: %v\nexpected %+v\n     got %+v", name, err, expected, got)
		}
	}
}

func TestParseFile_ErrorsHaveLineAndNoSecret(t *testing.T) {
	for text, expected := range map[string]string{
		"[trust]\n\nkeyrign = x":                       "f:3: unknown key keyrign in [trust]",
		"[modules]\npods = false":                      "f:2: unknown key pods in [modules], which has only consul, logs, prune, status",
		"[turst]\nkeyring = x":                         "f:1: unknown section [turst]",
		"keyring = x":                                  "f:1: key keyring must follow",
		"[modules]\nlogs = maybe\nprune = 2":           "f:2: [modules] logs: \"maybe\" is not true or false\nf:3:",
		"[disk]\nimage_cap = 10":                       "with a unit",
		"[disk]\nimage_cap = 99999999999T":             "not a size",
		"[disk]\nimage_cap = 0":                        "greater than zero",
		"[hooks]\ntimeout = 30":                        "with a unit",
		"[metadata]\nboot_wait = -1s":                  "not a duration",
		"[metrics]\naddress = 9000":                    "HOST:PORT",
		"[network]\nrange = fd00::/64":                 "IPv4 range",
		"[registry]\nplain_http = http://a":            "omit the scheme",
		"[registry]\nplain_http = a.example;b.example": "f:2: [registry] plain_http: entry 1 is not HOST or HOST:PORT; separate",
		"[registry]\nplain_http = a, *.example":        "entry 2 is not HOST",
		"[registry]\nplain_http = a:http":              "entry 1 is not HOST",
		"[registry]\nplain_http = a:99999":             "entry 1 is not HOST",
		"[registry]\nplain_http = me:s3cret@a":         "entry 1 is not HOST",
		"[logs]\ncommand_exempt = web;db":              "not the name of a pod",
		"[hooks]\nrequired = a;b":                      "not the name of a file",
		"[hooks]\nrequired = /etc/hooks/a":             "not the name of a file",
		"[hooks]\ndirectory = ~/hooks":                 "not expanded",
		"[trust]\nkeyring = gs://keys/ring.gpg":        "not downloaded",
		"[artifacts]\nregistry = me:s3cret@a.example":  "one https or http URL",
		"[consul]\naddress = a:8500,b:8500":            "one HOST:PORT",
		"[metrics]\naddress = *:9000":                  "HOST:PORT",
		"[logs]\ncommand = a 'b":                       "quote is not closed",
		"[logs]\ncommand = [\"a\", \"b\"]":             "separated by spaces",
		"[trust]\nartifact_auth = both":                "none, manifest, build or either",
		"[consul]\ntoken = s3cret\ntoken = s3cret2":    "f:3: [consul] token: conflicts with the value on line 2",
		"[consul]\ntoken s3cret==":                     "f:2: expected [section] or key = value",
		"[consul]\ntoken = \"s3cret":                   "quote is not closed",
		"[consul]\naddr = http://me:s3cret@example":    "unknown key addr",
	} {
		_, err := parseFile("f", []byte(text))
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: expected %q, got %v", text, expected, err)
		}
	}
}

func TestParseFile_ValidAddresses(t *testing.T) {
	for _, text := range []string{
		"[registry]\nplain_http = [fd00::1], [fd00::2]:5000, fd00::3, 10.0.0.1:80, my_host, a.example.",
		"[registry]\nplain_http = [fd00::1], [fd00::2]",
		"[registry]\nplain_http = [[fd00::1]:5000, a]",
		"[consul]\naddress = unix:///run/consul.sock",
		"[consul]\naddress = https://consul.example/prefix",
		"[consul]\naddress = :8500",
		"[metrics]\naddress = [::]:0",
		"[artifacts]\nregistry = https://me:password@a.example:8443/",
	} {
		if _, err := parseFile("f", []byte(text)); err != nil {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestLoad_OnlyDefaultFileIsOptional(t *testing.T) {
	path := filepath.Join(t.TempDir(), "berth.cfg")
	if _, err := Load(path); err == nil {
		t.Error("Load accepted an explicit path that does not exist")
	}
	if got, err := loadFirst([]string{path}); err != nil || !reflect.DeepEqual(got, Default()) {
		t.Errorf("got %+v, %v", got, err)
	}
	if err := os.Symlink("nowhere", path); err != nil {
		t.Fatal(err)
	}
	if _, err := loadFirst([]string{path}); err == nil {
		t.Error("a dangling symlink was treated as a missing file")
	}
}

func TestManual_ListsEveryKeyAndDefault(t *testing.T) {
	manual, err := os.ReadFile("../../docs/reference/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	var c Config
	keys := c.buildSetters()
	rowPattern := regexp.MustCompile("(?m)^\\| `\\[(\\w+)\\] (\\w+)` \\| (?:`([^`]+)`)?")
	for _, row := range rowPattern.FindAllStringSubmatch(string(manual), -1) {
		section := row[1]
		key := row[2]
		value := row[3]
		if keys[section][key] == nil {
			t.Errorf("the manual lists [%s] %s, which is unknown or listed twice", section, key)
		} else if value != "" {
			if err := keys[section][key](value); err != nil {
				t.Errorf("the manual's default for [%s] %s: %v", section, key, err)
			}
		}
		delete(keys[section], key)
	}
	for section, undocumented := range keys {
		if len(undocumented) > 0 {
			t.Errorf("the manual lacks [%s] %s", section, joinSortedKeys(undocumented))
		}
	}
	c.Runtime.SeccompDirectory = Default().Runtime.SeccompDirectory // it differs by platform
	if !reflect.DeepEqual(c, Default()) {
		t.Errorf("the manual's defaults are\n%+v, not\n%+v", c, Default())
	}
}

func FuzzLineEndingsAndBOM(f *testing.F) {
	f.Add(canonicalFile)
	f.Add(irregularFile)
	f.Fuzz(func(t *testing.T, text string) {
		text = "\n" + strings.ReplaceAll(strings.ToValidUTF8(text, ""), "\r", "")
		a, errA := parseFile("f", []byte(text))
		b, errB := parseFile("f", []byte("\uFEFF"+strings.ReplaceAll(text, "\n", "\r\n")))
		if !reflect.DeepEqual(a, b) || (errA == nil) != (errB == nil) {
			t.Errorf("%+v, %v\n%+v, %v", a, errA, b, errB)
		}
	})
}
