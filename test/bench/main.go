//go:build linux

// Command bench compares Berth with Docker, Podman and containerd, and reports whether each performance target is met.
// `make bench` runs it, and docs/design/benchmark.md describes the method.
//
// It exits with code 1 if a measurement of Berth fails. A missed target does not change the exit code.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"berth/test/testutil"
)

func main() {
	rows := flag.String("rows", "*", "comma-separated patterns of the scenarios to run, such as cold-*,crash")
	samples := flag.Int("samples", 0, "the number of samples per measurement; 0 uses each scenario's default")
	peers := flag.String("peers", "docker,podman,containerd", "comma-separated engines to compare with, or none")
	pods := flag.Int("pods", 200, "the number of pods in the scenario queries")
	docs := flag.Bool("docs", false, "write the results and the chart to docs/reference/performance.md")
	flag.Parse()
	testutil.EnterSandbox()
	if err := runBenchmark(splitList(*rows), splitList(*peers), *samples, max(*pods, 1), *docs); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func splitList(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

func runBenchmark(patterns, peers []string, samples, queryPodCount int, docs bool) (err error) {
	selected, err := selectScenarios(patterns)
	if err != nil {
		return err
	}
	columns := []column{berthColumn}
	for _, peer := range peers {
		if s := column(peer); s.isPeer() && s != rangesColumn {
			columns = append(columns, s)
		} else if peer != "none" {
			return fmt.Errorf("unknown peer %q: use docker, podman, containerd or none", peer)
		}
	}
	f, err := newFixture(columns)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()

	var results report
	for _, s := range selected {
		startTime := time.Now()
		run := &scenarioRun{fixture: f, sampleCount: s.sampleCount, queryPodCount: queryPodCount}
		if samples > 0 {
			run.sampleCount = samples
		}
		failure := errors.Join(s.run(run), run.closeEngines(), f.removeDirs())
		if failure != nil {
			results.Failures = append(results.Failures, s.name)
			err = errors.Join(err, fmt.Errorf("%s: %w", s.name, failure))
		}
		fmt.Fprintf(os.Stderr, "%s took %v\n", s.name, time.Since(startTime).Round(time.Second))
		for _, r := range run.rows {
			fmt.Fprintln(os.Stderr, " ", r)
		}
		results.Rows = append(results.Rows, run.rows...)
	}
	results.Environment = f.describeEnvironment()
	fmt.Print("\n", results.renderMarkdown())
	if docs {
		err = errors.Join(err, results.writeDocs(getDocsDir()))
	}
	return err
}

// selectScenarios returns the scenarios whose names match any of patterns. A pattern without a match is an error.
func selectScenarios(patterns []string) ([]scenario, error) {
	matches := func(pattern string, s scenario) bool {
		ok, _ := path.Match(pattern, s.name) // a malformed pattern matches nothing
		return ok
	}
	all := listScenarios()
	for _, pattern := range patterns {
		if !slices.ContainsFunc(all, func(s scenario) bool { return matches(pattern, s) }) {
			var names []string
			for _, s := range all {
				names = append(names, s.name)
			}
			return nil, fmt.Errorf("no scenario matches %q; valid names: %s", pattern, strings.Join(names, ", "))
		}
	}
	return slices.DeleteFunc(all, func(s scenario) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, s) })
	}), nil
}
