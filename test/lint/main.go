// Command lint enforces the conventions that golangci-lint has no rule for: the vocabulary, one assignment per
// statement, and a limit on the share of private functions with one-word names.
//
// Usage, from the root of the repository:
//
//	go run ./test/lint [-list-one-word] [DIRECTORY...]
package main

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// maxOneWordPercent limits the share of private functions whose name is a single word.
const maxOneWordPercent = 10

var skippedDirectories = []string{".git", "bin", "dist", "testdata", "pluginpb"}

func main() {
	listOneWord := flag.Bool("list-one-word", false, "list the private functions with one-word names")
	flag.Parse()
	roots := flag.Args()
	if len(roots) == 0 {
		roots = []string{"."}
	}

	checker := newChecker()
	for _, root := range roots {
		if err := checkTree(checker, root); err != nil {
			fmt.Fprintln(os.Stderr, "lint:", err)
			os.Exit(2)
		}
	}
	for _, violation := range checker.violations {
		fmt.Println(violation)
	}
	percent := 100 * float64(len(checker.oneWordFunctions)) / float64(max(checker.privateFunctionCount, 1))
	if *listOneWord || percent > maxOneWordPercent {
		for _, function := range checker.oneWordFunctions {
			fmt.Println(function)
		}
	}
	fmt.Printf("%d violations; %d of %d private functions (%.1f%%, limit %d%%) have one-word names\n",
		len(checker.violations), len(checker.oneWordFunctions), checker.privateFunctionCount, percent, maxOneWordPercent)
	if len(checker.violations) > 0 || percent > maxOneWordPercent {
		os.Exit(1)
	}
}

// checkTree checks every Go and Markdown file below root.
func checkTree(checker *checker, root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains(skippedDirectories, entry.Name()) {
			return fs.SkipDir
		}
		extension := filepath.Ext(path)
		if extension != ".go" && extension != ".md" {
			return nil
		}
		source, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if extension == ".md" {
			checker.checkMarkdown(path, string(source))
			return nil
		}
		return checker.checkGo(path, source)
	})
}
