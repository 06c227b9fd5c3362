package manifest

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"berth/internal/intent/manifest/compose"
	"berth/internal/intent/manifest/kube"
	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
	"berth/test/testutil"
)

const (
	referenceDirectory = "../../../docs/reference/"
	composePagePath    = referenceDirectory + "manifest-compose.md"
	commonPagePath     = referenceDirectory + "manifests.md"
)

func getPagePath(format Format) string {
	return referenceDirectory + "manifest-" + format.Name() + ".md"
}

// assertGeneratedTable compares table with the text between the markers of tableName in the page at path.
func assertGeneratedTable(t *testing.T, path, tableName, table string) {
	t.Helper()
	const endMarker = "<!-- end -->"
	startMarker := "<!-- generated: " + tableName + " -->\n"
	before, remainder, hasStart := strings.Cut(readFile(t, path), startMarker)
	_, after, hasEnd := strings.Cut(remainder, endMarker)
	if !hasStart || !hasEnd {
		t.Fatalf("%s has no markers for the table %q", path, tableName)
	}
	assertGoldenFile(t, path, before+startMarker+"\n"+table+"\n"+endMarker+after)
}

func formatFieldTable(schemas []*yamlnode.Schema) string {
	formatFields := func(fields []string) string { return "`" + strings.Join(fields, "` `") + "`" }
	var table strings.Builder
	table.WriteString("| Object | Supported fields | Other fields |\n|---|---|---|\n")
	for _, schema := range schemas {
		var otherFields []string
		if schema.Ignored != nil {
			otherFields = append(otherFields, "Ignored: "+formatFields(schema.Ignored))
		}
		if schema.Warned.Fields != nil {
			otherFields = append(otherFields, "Ignored with a warning: "+formatFields(schema.Warned.Fields))
		}
		for _, group := range schema.Rejected {
			otherFields = append(otherFields, "Rejected: "+formatFields(group.Fields)+" ("+group.Message+")")
		}
		fmt.Fprintf(&table, "| %s | %s | %s |\n", schema.Name, formatFields(schema.Fields), strings.Join(otherFields, "<br>"))
	}
	return table.String()
}

func TestReference_FieldTables(t *testing.T) {
	for _, format := range listFormats() {
		assertGeneratedTable(t, getPagePath(format), "fields", formatFieldTable(format.Schemas()))
	}
	assertGeneratedTable(t, composePagePath, "fields", formatFieldTable(compose.Schemas()))
}

func TestReference_LimitsTable(t *testing.T) {
	assertGeneratedTable(t, commonPagePath, "limits", fmt.Sprintf(`| Item | Limit |
|---|---|
| Manifest size | %d KiB (a metadata value is limited to 256 KiB) |
| Nesting depth | %d levels |
| Size with aliases expanded | %d values and %d MiB |
| Data copied from ConfigMaps and the downward API | %[4]d MiB |
| Text that $(VAR) expansion adds to one container | %d MiB |
| Containers or launchables | %d |
| Devices per container | %d |
| Supplemental groups | %d |
| Claim templates of a StatefulSet | %d |
| berth/min-ready | %s (a larger minReadySeconds is reduced, with a warning) |
| berth/rollback-window | %s |
| berth/auto-update | %s to %s |
| Entries of berth/shared-volumes | %d |
| Entries of berth/depends-on | %d |
| Services or workloads of an application | %d |
| Service documents | %d, each with %d ports |
| History limits of a CronJob | %d each (a larger one is reduced, with a warning) |
| Errors listed, and warnings listed | %d each; the rest are counted |
`, MaxSize>>10, yamlnode.MaxDepth, yamlnode.MaxNodes, yamlnode.MaxExpandedBytes>>20, pod.MaxExpansionBytes>>20,
		podfield.MaxContainers, podfield.MaxDevices, podfield.MaxGroups, kube.MaxClaimTemplates, podfield.FormatDuration(podfield.MaxMinReady),
		podfield.FormatDuration(podfield.MaxRollbackWindow), podfield.FormatDuration(podfield.MinAutoUpdateInterval),
		podfield.FormatDuration(podfield.MaxAutoUpdateInterval), podfield.MaxSharedVolumes, podfield.MaxDependencies, MaxMembers,
		kube.MaxServices, kube.MaxServicePorts, podfield.MaxRunHistory, yamlnode.MaxDiagnostics))
}

func TestReference_ComposeLimitsTable(t *testing.T) {
	assertGeneratedTable(t, composePagePath, "limits", fmt.Sprintf(`| Item | Limit |
|---|---|
| Services and jobs | %d that run, and %d in all |
| Levels of extends | %d |
| Services with extends applied | %d values and %d MiB |
| Interpolated text, counting a line once for each variable in it | %d MiB |
| Ports, counting each of a range | %d |
| Mounts of all services | %d |
| Embedded files and configs, counting each mount | %d MiB |
| Networks of a service | %d |
| pre_start hooks of a service | %d |
`, MaxMembers, compose.MaxDefinitions, compose.MaxExtendsDepth, yamlnode.MaxNodes, yamlnode.MaxExpandedBytes>>20,
		compose.MaxInterpolatedBytes>>20, compose.MaxPorts, compose.MaxMounts, compose.MaxCopiedBytes>>20, compose.MaxServiceNetworks,
		compose.MaxHooks))
}

func TestReference_ListsAllAnnotations(t *testing.T) {
	page := readFile(t, commonPagePath)
	for _, annotation := range podfield.ListAnnotations() {
		testutil.AssertContains(t, page, "`"+annotation+"`")
	}
}

func TestReference_ExamplesAreValid(t *testing.T) {
	examplePattern := regexp.MustCompile("(?s)```yaml\n(.*?)```")
	pagePaths := []string{composePagePath}
	for _, format := range listFormats() {
		pagePaths = append(pagePaths, getPagePath(format))
	}
	for _, pagePath := range pagePaths {
		examples := examplePattern.FindAllStringSubmatch(readFile(t, pagePath), -1)
		if len(examples) == 0 {
			t.Errorf("%s has no example", pagePath)
		}
		for _, example := range examples {
			file, err := Read("", example[1], func(content string) (string, error) { return content, nil })
			testutil.RequireNoError(t, err)
			testutil.AssertDeepEqual(t, file.Warnings, nil)
		}
	}
}

// A schema that no Format.Schemas returns would be missing from the manual.
func TestFormats_ListAllSchemas(t *testing.T) {
	declaredCount := 0
	paths, _ := filepath.Glob("*/*.go")
	for _, path := range paths {
		if !strings.HasSuffix(path, "_test.go") {
			declaredCount += strings.Count(readFile(t, path), "&yamlnode.Schema{")
		}
	}
	listed := map[*yamlnode.Schema]bool{}
	for _, schema := range compose.Schemas() {
		listed[schema] = true
	}
	for _, format := range listFormats() {
		for _, schema := range format.Schemas() {
			listed[schema] = true
		}
	}
	testutil.AssertDeepEqual(t, len(listed), declaredCount)
}
