package names

import (
	"bytes"
	"slices"
	"strings"
)

// hostsMarker ends each line that Berth maintains in a hosts file.
const hostsMarker = "\t# berth\n"

// HostsEdit is one write to a hosts file.
type HostsEdit struct {
	Offset int
	Text   string
}

// PlanHostsEdits returns the writes that give the hosts file content the names that client can resolve. A name that the
// file has on a line without the marker is left to that line.
//
// A bind mount does not show a renamed file, so the file is edited in place while programs read it. No edit therefore moves
// a line. An obsolete line becomes a comment, and a new line replaces such a comment of its length or is appended.
func (z *Zone) PlanHostsEdits(client Client, content []byte) []HostsEdit {
	skippedNames := map[string]bool{}
	for line := range strings.Lines(string(content)) {
		if entry, _, _ := strings.Cut(line, "#"); !strings.HasSuffix(line, hostsMarker) {
			for name := range strings.FieldsSeq(strings.ToLower(entry)) {
				skippedNames[name] = true
			}
		}
	}
	missing := z.listHostsLines(client, skippedNames)

	var edits []HostsEdit
	freeOffsets := map[int][]int{} // by line length
	offset := 0
	for line := range strings.Lines(string(content)) {
		if index := slices.Index(missing, line); index >= 0 {
			missing = slices.Delete(missing, index, index+1)
		} else if strings.HasSuffix(line, hostsMarker) {
			freeOffsets[len(line)] = append(freeOffsets[len(line)], offset)
			if line[0] != '#' {
				edits = append(edits, HostsEdit{offset, "#"})
			}
		}
		offset += len(line)
	}
	var appended strings.Builder
	for _, line := range missing {
		if offsets := freeOffsets[len(line)]; len(offsets) > 0 {
			freeOffsets[len(line)] = offsets[1:]
			edits = append(edits, HostsEdit{offsets[0] + 1, line[1:]}, HostsEdit{offsets[0], line[:1]})
		} else {
			appended.WriteString(line)
		}
	}
	if appended.Len() > 0 {
		edits = append(edits, HostsEdit{len(content), getMissingNewline(content) + appended.String()})
	}
	return edits
}

// listHostsLines returns one line for each name and address. It adds the names to skippedNames.
func (z *Zone) listHostsLines(client Client, skippedNames map[string]bool) []string {
	var lines []string
	for _, record := range z.Records {
		if skippedNames[record.Name] {
			continue
		}
		skippedNames[record.Name] = true
		for _, address := range z.Resolve(client, record.Name) {
			lines = append(lines, address.String()+"\t"+record.Name+hostsMarker)
		}
	}
	return lines
}

// CopyHostsLines appends the lines that PlanHostsEdits has added to source to the hosts file content.
func CopyHostsLines(content, source []byte) []byte {
	for line := range bytes.Lines(source) {
		if line[0] != '#' && bytes.HasSuffix(line, []byte(hostsMarker)) {
			content = slices.Concat(content, []byte(getMissingNewline(content)), line)
		}
	}
	return content
}

func getMissingNewline(content []byte) string {
	if len(content) == 0 || content[len(content)-1] == '\n' {
		return ""
	}
	return "\n"
}
