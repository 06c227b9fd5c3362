package pod_test

import (
	"slices"
	"testing"

	"berth/internal/pod"
)

func TestHTTPAction_RequestSemantics(t *testing.T) {
	for _, expected := range []struct {
		statusCheck      bool
		method           string
		followsRedirects bool
		successCodes     []int
	}{
		{false, "GET", false, []int{200, 299, 300, 399}},
		{true, "HEAD", true, []int{200, 299}},
	} {
		action := pod.HTTPAction{StatusCheck: expected.statusCheck}
		successCodes := slices.DeleteFunc([]int{199, 200, 299, 300, 399, 400}, func(code int) bool { return !action.IsSuccess(code) })
		method, followsRedirects := action.Method(), action.FollowsCrossHostRedirects()
		if method != expected.method || followsRedirects != expected.followsRedirects || !slices.Equal(successCodes, expected.successCodes) {
			t.Errorf("expected %+v, got %s, %v, %v", expected, method, followsRedirects, successCodes)
		}
	}
}
