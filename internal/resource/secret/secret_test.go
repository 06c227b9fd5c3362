package secret

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/httpclient"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakehosts"
	"berth/test/testutil/fakesecrets"
)

func TestMain(m *testing.M) { testutil.Main(m) }

type fixture struct {
	*fakesecrets.Server
	*Resolver
}

// newFixture serves a fake Secret Manager under the real host names and connects to it with the agent's HTTP client.
func newFixture(t *testing.T) fixture {
	server := new(fakesecrets.Server)
	opts := fakehosts.Serve(t, server)
	opts.GetToken = func(context.Context) (string, error) { return "token", nil }
	return fixture{server, NewResolver(Options{
		Client:     httpclient.NewFactory(opts).NewGoogleAPIClient(),
		GetProject: func(context.Context) (string, error) { return "home", nil },
	})}
}

func (f fixture) addSecret(t *testing.T, name string, versions ...string) {
	t.Helper()
	if !strings.Contains(name, "/") {
		name = "projects/home/secrets/" + name
	}
	for _, data := range versions {
		if err := f.AddVersion(name, data); err != nil {
			t.Fatal(err)
		}
	}
}

func (f fixture) mustFetch(t *testing.T, spec *pod.Spec) *Set {
	t.Helper()
	set, err := f.Fetch(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func (f fixture) assertFetchError(t *testing.T, spec *pod.Spec, isPermanent bool, expected string) {
	t.Helper()
	_, err := f.Fetch(t.Context(), spec)
	hasExpectedMessage := err != nil && strings.Contains(err.Error(), expected) && !strings.Contains(err.Error(), "hunter")
	if !hasExpectedMessage || errdefs.IsPermanent(err) != isPermanent {
		t.Errorf("got %v (permanent: %v), expected %q (permanent: %v) without a secret value",
			err, errdefs.IsPermanent(err), expected, isPermanent)
	}
}

func newEnvSpec(refs ...pod.SecretRef) *pod.Spec {
	var c pod.Container
	for _, ref := range refs {
		c.Env = append(c.Env, pod.EnvVar{Name: "V", Secret: &ref})
	}
	return &pod.Spec{Containers: []pod.Container{c}}
}

func newFileSpec(ref pod.SecretRef) *pod.Spec {
	return &pod.Spec{Volumes: []pod.Volume{{Files: &pod.Files{Items: []pod.File{{Secret: &ref}}}}}}
}

func TestFetch_NamesAndVersions(t *testing.T) {
	f := newFixture(t)
	f.addSecret(t, "db", "one", "two", `{"1": "field"}`, "four")
	f.addSecret(t, "projects/example.com:other/secrets/db", "other")
	f.addSecret(t, "projects/home/locations/europe-west1/secrets/db", "regional")
	expected := map[pod.SecretRef]string{
		{Name: "db", Key: "latest"}:                                            "four",
		{Name: "db", Key: "password"}:                                          "four",
		{Name: "db", Key: "2"}:                                                 "two",
		{Name: "db:2", Key: "2"}:                                               "two",
		{Name: "db:1", Key: "password"}:                                        "one",
		{Name: "db:3", Key: "1"}:                                               "field",
		{Name: "projects/home/secrets/db/versions/1", Key: "password"}:         "one",
		{Name: "projects/example.com:other/secrets/db", Key: "latest"}:         "other",
		{Name: "projects/home/locations/europe-west1/secrets/db", Key: "pass"}: "regional",
	}
	set := f.mustFetch(t, newEnvSpec(slices.Collect(maps.Keys(expected))...))
	for ref, value := range expected {
		if got := set.Lookup(ref); !cmp.Equal(got, map[string]string{ref.Key: value}) {
			t.Errorf("%v: got %q, expected %q", ref, got, value)
		}
	}
	if versions := set.Versions(); versions["db"] != "4" || versions["db:2"] != "2" || f.AccessCount() != 6 {
		t.Errorf("got %v after %d requests", versions, f.AccessCount())
	}
	f.assertFetchError(t, newEnvSpec(pod.SecretRef{Name: "db:1", Key: "2"}), false, "version 1 but the key selects version 2")
	for _, name := range []string{"", "a.b", "../x", "a?b", "a\n", "projects/p/locations/a.example#/secrets/s", strings.Repeat("a", 256)} {
		f.assertFetchError(t, newEnvSpec(pod.SecretRef{Name: name}), true, "write NAME")
	}
}

func TestFetch_Keys(t *testing.T) {
	f := newFixture(t)
	type values = map[string]string
	const pem = "-----BEGIN KEY-----\nhunter\nYQ==\n-----END KEY-----\n"
	for i, test := range []struct {
		data, key     string
		expected      values
		expectedError string
	}{
		{data: "hunter2\n", key: "k", expected: values{"k": "hunter2\n"}},
		{data: "hunter", expected: values{"s1": "hunter"}},
		{data: "hunter2=", key: "k", expected: values{"k": "hunter2="}},
		{data: "{hunter", key: "k", expected: values{"k": "{hunter"}},
		{data: "postgres://u:hunter@h/d?ssl=1", key: "k", expected: values{"k": "postgres://u:hunter@h/d?ssl=1"}},
		{data: pem, key: "tls.key", expected: values{"tls.key": pem}},
		{data: "\x00\xff\xfe", key: "k", expected: values{"k": "\x00\xff\xfe"}},
		{data: `{"a": "x"}`, key: "latest", expected: values{"latest": `{"a": "x"}`}},
		{
			data:     "\ufeff{\"a\": \"x\", \"n\": 1.10, \"o\": {\"p\": 1}}\r\n",
			expected: values{"a": "x", "n": "1.10", "o": `{"p": 1}`},
		},
		{data: "\xff\xfeA\x00=\x00b\x00\r\x00\n\x00", key: "A", expected: values{"A": "b"}},
		{
			data:     "# c\r\nexport A = $b#c\r\nB='x\r\ny' # d\r\nC=\"q\\\"\\n\"\r\nD=",
			expected: values{"A": "$b#c", "B": "x\ny", "C": "q\"\n", "D": ""},
		},
		{data: `{"hunter": "x"}`, key: "k", expectedError: `key "k" not found`},
		{data: "hunter=2x", key: "k", expectedError: "use the version as the key"},
		{data: `{"k": hunter}`, key: "k", expectedError: "malformed at byte 7"},
		{data: "user: me\nk: hunter", key: "k", expectedError: "a line starts with key"},
		{data: "k=hunter\noops", key: "k", expectedError: "a line starts with key"},
		{data: "a=1\nk=hunter #2", key: "k", expectedError: "line 2 has a #"},
		{data: "k='hunter", key: "k", expectedError: "unterminated quote"},
		{data: `{"../hunter": "x"}`, expectedError: "a field name"},
	} {
		ref := pod.SecretRef{Name: fmt.Sprint("s", i), Key: test.key}
		f.addSecret(t, ref.Name, test.data)
		if test.expectedError != "" {
			f.assertFetchError(t, newFileSpec(ref), false, test.expectedError)
		} else if got := f.mustFetch(t, newFileSpec(ref)).Lookup(ref); !cmp.Equal(got, test.expected) {
			t.Errorf("%q: got %q, expected %q", test.data, got, test.expected)
		}
	}
	twoKeys := newEnvSpec(pod.SecretRef{Name: "s0", Key: "user"}, pod.SecretRef{Name: "s0", Key: "password"})
	f.assertFetchError(t, twoKeys, false, "would get the same value")
	f.assertFetchError(t, newEnvSpec(pod.SecretRef{Name: "s6", Key: "k"}), false, "NUL byte")
}

func TestFetch_OptionalIgnoresOnlyNotFound(t *testing.T) {
	f := newFixture(t)
	f.addSecret(t, "db", `{"a": "hunter"}`)
	refs := []pod.SecretRef{
		{Name: "none", Key: "k", Optional: true}, {Name: "db", Key: "k", Optional: true}, {Name: "db", Key: "9", Optional: true},
	}
	set := f.mustFetch(t, newEnvSpec(refs...))
	for _, ref := range refs {
		if got := set.Lookup(ref); got != nil {
			t.Errorf("%v: got %q", ref, got)
		}
	}
	f.SetFault(fakesecrets.FaultMissingRole)
	f.assertFetchError(t, newEnvSpec(refs...), false, "secretAccessor")
}

func TestFetch_ErrorHints(t *testing.T) {
	f := newFixture(t)
	f.addSecret(t, "db", "hunter2")
	spec := newEnvSpec(pod.SecretRef{Name: "db", Key: "latest"})
	for fault, expected := range map[fakesecrets.Fault]string{
		fakesecrets.FaultMissingScope:   "--scopes=cloud-platform",
		fakesecrets.FaultMissingRole:    "roles/secretmanager.secretAccessor",
		fakesecrets.FaultAPIDisabled:    "gcloud services enable",
		fakesecrets.FaultUnavailable:    "503",
		fakesecrets.FaultCorruptPayload: "checksum",
	} {
		f.SetFault(fault)
		f.assertFetchError(t, spec, false, expected)
	}
	f.SetFault(fakesecrets.FaultNone)
	f.DisableVersion("projects/home/secrets/db", 1)
	f.assertFetchError(t, spec, false, "DISABLED")
	f.assertFetchError(t, newEnvSpec(pod.SecretRef{Name: "a"}, pod.SecretRef{Name: "a", Key: "k"}, pod.SecretRef{Name: "b"}), false,
		"secret a: version latest not found in project home\nsecret b:")
}

func TestFetch_Limits(t *testing.T) {
	f := newFixture(t)
	var refs []pod.SecretRef
	for i := range maxVersions {
		refs = append(refs, pod.SecretRef{Name: fmt.Sprint("s", i), Key: "latest"})
		f.addSecret(t, refs[i].Name, "value")
	}
	big := strings.Repeat("x", 64<<10)
	f.addSecret(t, "s0", big)
	if set := f.mustFetch(t, newEnvSpec(refs...)); len(set.Versions()) != maxVersions || set.Lookup(refs[0])["latest"] != big {
		t.Errorf("got %v", set)
	}
	f.assertFetchError(t, newEnvSpec(append(refs, pod.SecretRef{Name: "more"})...), true, "the limit is")
	if _, err := NewResolver(Options{}).Fetch(t.Context(), newEnvSpec()); err != nil {
		t.Errorf("a pod with no secrets: %v", err)
	}
}

func TestFetch_PullSecrets(t *testing.T) {
	f := newFixture(t)
	const config = `{"auths": {"r.example": {"auth": "bWU6aHVudGVyMg=="}}}`
	f.addSecret(t, "plain", "\ufeff"+config)
	f.addSecret(t, "wrapped", fmt.Sprintf(`{".dockerconfigjson": %q}`, config))
	f.addSecret(t, "wrong", "me:hunter2")
	set := f.mustFetch(t, &pod.Spec{PullSecrets: []pod.SecretRef{{Name: "plain"}, {Name: "wrapped"}}})
	if diff := cmp.Diff([][]byte{[]byte(config), []byte(config)}, set.DockerConfigs()); diff != "" {
		t.Error(diff)
	}
	if got := set.Redact("Basic bWU6aHVudGVyMg== is hunter2"); got != "Basic [secret] is [secret]" {
		t.Error(got)
	}
	f.assertFetchError(t, &pod.Spec{PullSecrets: []pod.SecretRef{{Name: "wrong"}}}, false, "Docker config file")
}
