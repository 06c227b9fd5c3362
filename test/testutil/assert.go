package testutil

import (
	"errors"
	"strings"
	"testing"
	"time"

	"berth/internal/platform/retry"

	"github.com/google/go-cmp/cmp"
)

// RequireNoError stops the test if any of errs is not nil.
func RequireNoError(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// MustGet returns value, or panics if err is not nil. Use it as in MustGet(os.ReadFile(path)).
func MustGet[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// AssertEqual fails the test if got differs from expected. description names the value in the message.
func AssertEqual[T comparable](t testing.TB, description string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("%s: got %v, expected %v", description, got, expected)
	}
}

// AssertDeepEqual fails the test with a diff if got differs from expected.
func AssertDeepEqual[T any](t testing.TB, got, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("(-expected +got)\n%s", diff)
	}
}

// AssertContains fails the test for each of substrings that text does not contain.
func AssertContains(t testing.TB, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			t.Errorf("substring %q not found in:\n%s", substring, text)
		}
	}
}

// WaitUntil polls check until it returns nil. After timeout, it stops the test with the last error.
func WaitUntil(t testing.TB, timeout time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	backoff := retry.NewBackoff(time.Millisecond, 100*time.Millisecond)
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v: %v", timeout, err)
		}
		time.Sleep(backoff.Next())
	}
}
