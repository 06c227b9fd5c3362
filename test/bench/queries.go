//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"berth/internal/api/usageapi"
	"berth/internal/pod"
)

const (
	queryLimitMillis = 100
	// topInterval exceeds the time of the first sample, which overlaps it.
	topInterval = 200 * time.Millisecond
)

// query is a command that reads the agent's state.
type query struct {
	title string
	args  []string
	// getExcludedTime, if set, returns the part of the command's duration that the target excludes.
	getExcludedTime func(output string) (time.Duration, error)
}

func listQueries(podName string) []query {
	getInterval := func(string) (time.Duration, error) { return topInterval, nil }
	getWalkTime := func(output string) (time.Duration, error) {
		var report usageapi.DiskReport
		err := json.Unmarshal([]byte(output), &report)
		return time.Duration(report.WalkSeconds * float64(time.Second)), err
	}
	return []query{
		{title: "`berth status`", args: []string{"status"}},
		{title: "`berth status POD`", args: []string{"status", podName}},
		{title: "`berth top` without its interval", args: []string{"top", "--interval=" + topInterval.String()}, getExcludedTime: getInterval},
		{title: "`berth df` without its walk", args: []string{"df", "--json"}, getExcludedTime: getWalkTime},
		{title: "`berth logs POD`", args: []string{"logs", podName}},
		{title: "`berth events`", args: []string{"events"}},
		{title: "`berth history POD`", args: []string{"history", podName}},
	}
}

// measureQueries times each query, from the start of the process to its exit, on an agent whose pods have their own networks.
func measureQueries(run *scenarioRun) error {
	e, err := run.getEngine(berthColumn)
	if err != nil {
		return err
	}
	agent := e.(*berthEngine)
	workloads := run.newWorkloads(run.helper, run.queryPodCount)
	for i := range workloads {
		workloads[i].ownNetwork = true
	}
	if err := agent.startWorkloads(workloads...); err != nil {
		return err
	}
	err = agent.waitForPods("all pods to be proven", func(pods []pod.Status) bool {
		time.Sleep(200 * time.Millisecond)
		isUnproven := func(status pod.Status) bool { return !status.Ready || status.Update != pod.UpdateCurrent }
		return len(pods) == len(workloads) && !slices.ContainsFunc(pods, isUnproven)
	})
	if err != nil {
		return err
	}
	for _, q := range listQueries(workloads[0].name) {
		r := run.addRow(fmt.Sprintf("%s, %d pods with own networks", q.title, len(workloads)), millis, newLimitTarget(queryLimitMillis))
		err = errors.Join(err, run.sampleBerthOnly(r, func() (float64, error) { return timeQuery(agent, q) }))
	}
	return err
}

func timeQuery(agent *berthEngine, q query) (float64, error) {
	startTime := time.Now()
	output, err := agent.runCLI(q.args[0], q.args[1:]...)
	elapsed := time.Since(startTime)
	if err != nil {
		return 0, err
	}
	if strings.TrimSpace(output) == "" {
		return 0, fmt.Errorf("berth %q printed nothing", q.args)
	}
	var excluded time.Duration
	if q.getExcludedTime != nil {
		excluded, err = q.getExcludedTime(output)
	}
	return (elapsed - excluded).Seconds() * 1000, err
}
