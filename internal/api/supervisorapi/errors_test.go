package supervisorapi

import (
	"errors"
	"fmt"
	"testing"

	"berth/test/testutil"
)

func TestWireFormat_ErrorCodes(t *testing.T) {
	codedErrors := []error{ErrNotRunning, ErrRunNotFound, ErrShuttingDown, ErrUnknownMethod}
	var responses []Response
	for _, sent := range append(codedErrors, errors.New("disk full")) {
		var response Response
		response.SetError(fmt.Errorf("context: %w", sent))
		testutil.AssertEqual(t, "message", response.Err().Error(), "context: "+sent.Error())
		for _, target := range codedErrors {
			testutil.AssertEqual(t, fmt.Sprintf("%q matches %q", sent, target), errors.Is(response.Err(), target), errors.Is(sent, target))
		}
		responses = append(responses, Response{Code: response.Code})
	}
	assertWireFormat(t, "error_codes.json", responses)
}
