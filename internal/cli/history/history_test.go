package history

import (
	"testing"

	"berth/internal/cli/output"
	"berth/test/testutil"
)

func TestRenderManifest_EscapesOnlyForTerminal(t *testing.T) {
	const text = "a:\tb\r\n# \x1b]0;title\a\rforged\xff"
	testutil.AssertEqual(t, "pipe", renderManifest(output.Style{}, text), text)
	testutil.AssertEqual(t, "terminal", renderManifest(output.Style{IsTerminal: true}, text), "a:\tb\n"+`# \x1b]0;title\a\rforged\xff`+"\n")
}
