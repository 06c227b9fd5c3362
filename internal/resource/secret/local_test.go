package secret

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func writeLocalFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "secrets")
	testutil.RequireNoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func fetchLocal(t *testing.T, path string, ref pod.SecretRef) (map[string]string, error) {
	t.Helper()
	secrets, err := NewLocalResolver(path).Fetch(t.Context(), &pod.Spec{Containers: []pod.Container{{Env: []pod.EnvVar{{Secret: &ref}}}}})
	return secrets.Lookup(ref), err
}

func TestLocalResolver_Formats(t *testing.T) {
	for _, content := range []string{
		"# comment\ntoken=\"a b\\nc\"\ndb.user=shop\ndb.tls.key=k=v\n",
		"\ufefftoken='a b\nc'\r\nexport db={\"user\": \"shop\", \"tls.key\": \"k=v\"}\r\n",
		`{"token": "a b\nc", "db": {"user": "shop", "tls.key": "k=v"}}`,
	} {
		path := writeLocalFile(t, content)
		for ref, expected := range map[pod.SecretRef]map[string]string{
			{Name: "token", Key: "latest"}:                 {"latest": "a b\nc"},
			{Name: "projects/p/secrets/token", Key: "7"}:   {"7": "a b\nc"},
			{Name: "db:3", Key: "user"}:                    {"user": "shop"},
			{Name: "db"}:                                   {"user": "shop", "tls.key": "k=v"},
			{Name: "other", Key: "latest", Optional: true}: nil,
		} {
			actual, err := fetchLocal(t, path, ref)
			testutil.RequireNoError(t, err)
			testutil.AssertDeepEqual(t, actual, expected)
		}
	}
}

func TestLocalResolver_ErrorsQuoteNoValue(t *testing.T) {
	for path, expected := range map[string]string{
		"":                                       "--secrets FILE",
		t.TempDir():                              "not a regular file",
		filepath.Join(t.TempDir(), "missing"):    "read the secrets file",
		writeLocalFile(t, "# empty\n"):           "not found in",
		writeLocalFile(t, "db: hunter2"):         "SECRET=VALUE",
		writeLocalFile(t, `db="hunter2`):         "line 1 has an unterminated quote",
		writeLocalFile(t, `{"db": hunter2}`):     "malformed",
		writeLocalFile(t, "db=hunter2\xfc"):      "save the file as UTF-8",
		writeLocalFile(t, "db=hunter2\ndb.a=b."): "both a value and keys",
	} {
		_, err := fetchLocal(t, path, pod.SecretRef{Name: "db", Key: "latest"})
		testutil.AssertContains(t, fmt.Sprint(err), expected)
		testutil.AssertEqual(t, "error quotes the value", strings.Contains(fmt.Sprint(err), "hunter2"), false)
	}
}
