package manifest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"berth/internal/platform/errdefs"
	"berth/test/testutil"
)

const (
	greetingPod    = "kind: Pod\nmetadata: {name: greet}\nspec: {containers: [{name: a, image: app, args: [Grüße, \"\ufeff\"]}]}\n"
	emptyConfigMap = "kind: ConfigMap\nmetadata: {name: settings}\n"
)

func acceptUnsigned(content string) (string, error) { return content, nil }

func encodeUTF16(order unicode.Endianness, bom unicode.BOMPolicy, text string) string {
	return testutil.MustGet(unicode.UTF16(order, bom).NewEncoder().String(text))
}

func TestRead_EncodingsAgree(t *testing.T) {
	expected := testutil.MustGet(Read("", greetingPod, acceptUnsigned))
	testutil.AssertDeepEqual(t, expected.Spec.Containers[0].Args, []string{"Grüße", "\ufeff"})
	for name, data := range map[string]string{
		"BOM":                  "\ufeff" + greetingPod,
		"two BOMs":             "\ufeff\ufeff" + greetingPod,
		"BOM in each document": "\ufeff" + emptyConfigMap + "---\n\ufeff" + greetingPod,
		"BOM before a marker":  "\ufeff---\n" + greetingPod + "\ufeff---\n" + emptyConfigMap,
		"UTF-16LE":             encodeUTF16(unicode.LittleEndian, unicode.UseBOM, greetingPod),
		"UTF-16BE":             encodeUTF16(unicode.BigEndian, unicode.UseBOM, greetingPod),
	} {
		t.Run(name, func(t *testing.T) {
			file := testutil.MustGet(Read("", data, acceptUnsigned))
			testutil.AssertEqual(t, "key", file.Key, "berth-pod-greet")
			testutil.AssertDeepEqual(t, file.Result, expected.Result)
			// A command stores Content, with or without pinned images, and the agent reads that.
			testutil.AssertDeepEqual(t, testutil.MustGet(Read(file.Key, file.Content, acceptUnsigned)).Result, expected.Result)
			pinned := testutil.MustGet(PinImages(file.Key, file.Content, func(image string) (string, error) { return image + digestSuffix, nil }))
			testutil.AssertContains(t, pinned, "app"+digestSuffix, "Grüße")
		})
	}
}

func TestRead_RejectsOtherEncodings(t *testing.T) {
	utf16Text := encodeUTF16(unicode.LittleEndian, unicode.UseBOM, greetingPod)
	for name, test := range map[string]struct{ data, line string }{
		"Windows-1252":         {strings.Replace(greetingPod, "üß", "\xfc\xdf", 1), "line 3"},
		"Windows-1252 and BOM": {"\ufeff" + greetingPod + "# \xe9", "line 4"},
		"UTF-16 without a BOM": {encodeUTF16(unicode.LittleEndian, unicode.IgnoreBOM, greetingPod), "line 1"},
		"truncated UTF-16":     {utf16Text + "#\x00a", "line 4"},
		"unpaired surrogate":   {utf16Text + "#\x00\x00\xd8a\x00", "line 4"},
	} {
		t.Run(name, func(t *testing.T) {
			file, err := Read("", test.data, acceptUnsigned)
			testutil.AssertContains(t, fmt.Sprint(err), test.line+":", "save the file as UTF-8")
			testutil.AssertEqual(t, "is permanent", errdefs.IsPermanent(err), true)
			testutil.AssertEqual(t, "content", file.Content, "")
		})
	}
}

func TestRead_SignatureCoversInnerByteOrderMark(t *testing.T) {
	const content = "header\n\ufeff" + greetingPod
	errUntrusted := errors.New("untrusted")
	_, err := Read("", content, func(actual string) (string, error) {
		testutil.AssertEqual(t, "verified text", actual, content)
		return "", errUntrusted
	})
	testutil.AssertEqual(t, "is the opener's error", errors.Is(err, errUntrusted), true)
}

func TestRead_HasDefaultKey(t *testing.T) {
	for _, test := range []struct {
		key, text string
		expected  bool
	}{
		{"", buildPod("", ""), true},
		{"", buildPod("", "") + "metadata: {generateName: api-}", true},
		{"", emptyConfigMap + "---\n" + buildPod("", ""), true},
		{podKey, buildPod("", ""), false},
		{"", buildPod("", "") + "metadata: {name: app}", false},
		{"", "spec: {containers: [{image: app}]}", false},
	} {
		testutil.AssertEqual(t, test.text, testutil.MustGet(Read(test.key, test.text, acceptUnsigned)).HasDefaultKey, test.expected)
	}
}
