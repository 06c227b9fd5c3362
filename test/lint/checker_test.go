package main

import (
	"strings"
	"testing"
)

// retiredWord is split so that this file passes its own check.
const retiredWord = "Pati" + "ence"

func TestCheckGo(t *testing.T) {
	for declaration, expected := range map[string]string{
		"var boot" + retiredWord + " int":                "use: timeout",
		"// " + retiredWord + " is a duration.":          "use: timeout",
		`const message = "out of ` + retiredWord + `"`:   "use: timeout",
		"func F() { a, b = 1, 2 }":                       "assigns 2 values",
		"func F() { if r.count = 1; done { return } }":   "header of an if",
		`const key = "` + retiredWord + `"`:              "",
		"// The flag --" + retiredWord + " is released.": "",
		"var timeout = library." + retiredWord:           "",
		"func F() { a, b = b, a; a, b = G() }":           "",
		"func F() { if n, err = G(); err != nil {} }":    "",
	} {
		checker := newChecker()
		if err := checker.checkGo("example.go", []byte("package example\n"+declaration)); err != nil {
			t.Fatal(err)
		}
		actual := strings.Join(checker.violations, "\n")
		if !strings.Contains(actual, expected) || (actual == "") != (expected == "") {
			t.Errorf("%s: expected %q, got %q", declaration, expected, actual)
		}
	}
}

func TestCheckGo_CountsOneWordFunctions(t *testing.T) {
	checker := newChecker()
	const source = "package main; func main() {}; func step() {}; func runStep() {}; func Run() {}"
	if err := checker.checkGo("main.go", []byte(source)); err != nil {
		t.Fatal(err)
	}
	if checker.privateFunctionCount != 2 || len(checker.oneWordFunctions) != 1 {
		t.Errorf("expected 1 of 2, got %q of %d", checker.oneWordFunctions, checker.privateFunctionCount)
	}
}

func TestCheckMarkdown_SkipsCode(t *testing.T) {
	checker := newChecker()
	checker.checkMarkdown("page.md", strings.Join([]string{"```", retiredWord, "```", "`" + retiredWord + "`", retiredWord}, "\n"))
	if len(checker.violations) != 1 || !strings.HasPrefix(checker.violations[0], "page.md:5: ") {
		t.Errorf("expected one violation on line 5, got %q", checker.violations)
	}
}
