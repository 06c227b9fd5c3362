package emulator

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// The node types of the metadata tree differ in how a recursive read encodes them. Any other value is a leaf.
type (
	// directory has fixed names, which are converted to camel case.
	directory map[string]node
	// userDirectory has user-defined names, which are not converted.
	userDirectory map[string]node
	// indexedDirectory is encoded as a JSON array.
	indexedDirectory []node
	// hiddenLeaf is a JSON document that recursive reads omit.
	hiddenLeaf string
	node       any
)

const projectNumber = "100000000001"

// buildTree requires s.mu.
func (s *Server) buildTree() directory {
	m := s.machine
	disks := indexedDirectory{}
	for i, d := range m.Disks {
		disks = append(disks, directory{"device-name": d.DeviceName, "index": i, "mode": d.Mode, "type": "PERSISTENT"})
	}
	accounts := userDirectory{}
	if m.Token != "" {
		email := "berth@" + m.Project + ".example"
		token := newJSONResponse(map[string]node{"access_token": m.Token, "expires_in": 3599, "token_type": "Bearer"})
		accounts["default"] = directory{"email": email, "scopes": m.Scopes, "token": hiddenLeaf(token.body)}
		accounts[email] = accounts["default"]
	}
	return directory{
		"instance": directory{
			"attributes": newAttributeDirectory(s.instance), "disks": disks, "service-accounts": accounts,
			"id": json.Number(m.InstanceID), "name": m.Name, "zone": "projects/" + projectNumber + "/zones/" + m.Zone,
			"hostname":          m.Name + "." + m.Zone + ".c." + m.Project + ".internal",
			"maintenance-event": "NONE", "preempted": strings.ToUpper(strconv.FormatBool(m.Preempted)),
		},
		"project": directory{
			"attributes": newAttributeDirectory(s.project), "project-id": m.Project, "numeric-project-id": json.Number(projectNumber),
		},
	}
}

func newAttributeDirectory(attrs map[string]string) userDirectory {
	dir := make(userDirectory, len(attrs))
	for key, value := range attrs {
		dir[key] = value
	}
	return dir
}

// listChildren returns the children of n by name, or nil if n is a leaf.
func listChildren(n node) map[string]node {
	switch n := n.(type) {
	case directory:
		return n
	case userDirectory:
		return n
	case indexedDirectory:
		byIndex := map[string]node{}
		for i, child := range n {
			byIndex[strconv.Itoa(i)] = child
		}
		return byIndex
	}
	return nil
}

// MarshalJSON encodes the directory for a recursive read.
func (d directory) MarshalJSON() ([]byte, error) {
	members := map[string]node{}
	for name, child := range d {
		if _, ok := child.(hiddenLeaf); !ok {
			words := strings.Split(name, "-")
			for i, word := range words[1:] {
				words[i+1] = strings.ToUpper(word[:1]) + word[1:]
			}
			members[strings.Join(words, "")] = child
		}
	}
	return json.Marshal(members)
}

func (d directory) readPath(path string, query url.Values) response {
	var n node = d
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		n = listChildren(n)[name]
		if n == nil {
			return newErrorResponse(http.StatusNotFound)
		}
	}
	entries := listChildren(n)
	isDirectoryPath := path == "" || strings.HasSuffix(path, "/")
	useJSON := query.Get("alt") == "json"
	switch {
	case entries == nil && isDirectoryPath:
		return newErrorResponse(http.StatusNotFound)
	case entries == nil:
		return newLeafResponse(n, useJSON)
	case !isDirectoryPath:
		return newErrorResponse(http.StatusMovedPermanently)
	case strings.EqualFold(query.Get("recursive"), "true"):
		return newJSONResponse(n)
	}
	names := slices.Sorted(maps.Keys(entries))
	for i, name := range names {
		if listChildren(entries[name]) != nil {
			names[i] += "/"
		}
	}
	return newLeafResponse(names, useJSON)
}

func newLeafResponse(n node, useJSON bool) response {
	if document, ok := n.(hiddenLeaf); ok {
		return newJSONResponse(json.RawMessage(document))
	}
	if value, ok := n.(string); ok && !useJSON {
		return newTextResponse(value)
	}
	if lines, ok := n.([]string); ok && !useJSON {
		return newTextResponse(strings.Join(slices.Concat(lines, []string{""}), "\n"))
	}
	return newJSONResponse(n)
}

func newTextResponse(body string) response { return response{http.StatusOK, "application/text", body} }

func newJSONResponse(n node) response {
	body, err := json.Marshal(n)
	if err != nil {
		return newErrorResponse(http.StatusInternalServerError) // Machine.InstanceID is not a number
	}
	return response{http.StatusOK, "application/json", string(body)}
}
