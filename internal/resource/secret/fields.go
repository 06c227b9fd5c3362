package secret

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decodeText converts data to UTF-8 according to its byte order mark, if any, and trims surrounding whitespace.
func decodeText(data string) string {
	decoded, _, _ := transform.String(unicode.BOMOverride(transform.Nop), data) // invalid input becomes U+FFFD
	return strings.TrimSpace(decoded)
}

// parseFields parses data as a JSON object or an env file. It returns a nil map for any other payload.
func parseFields(data string) (map[string]string, error) {
	data = decodeText(data)
	if !strings.HasPrefix(data, "{") {
		return parseEnvFile(data)
	}
	var object map[string]json.RawMessage
	err := json.Unmarshal([]byte(data), &object)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		if !strings.HasPrefix(strings.TrimSpace(data[1:]), `"`) {
			return nil, nil // a password may start with a brace
		}
		return nil, fmt.Errorf("payload starts as a JSON object but is malformed at byte %d", syntax.Offset)
	}
	fields := make(map[string]string, len(object))
	for name, raw := range object {
		var value string
		if json.Unmarshal(raw, &value) != nil {
			value = string(raw)
		}
		fields[name] = value
	}
	return fields, nil
}

// parseEnvFile parses NAME=value lines without variable expansion. It returns a nil map for any other format.
func parseEnvFile(data string) (map[string]string, error) {
	if _, err := base64.StdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(data)); err == nil {
		return nil, nil // the "=" is base64 padding
	}
	data = strings.ReplaceAll(data, "\r\n", "\n")
	var fields map[string]string
	for rest := data; rest != ""; {
		start := strings.TrimLeft(rest, " \t\n")
		line, after, _ := strings.Cut(start, "\n")
		if line == "" || line[0] == '#' {
			rest = after
			continue
		}
		before, _, isAssignment := strings.Cut(line, "=")
		name := strings.TrimSpace(strings.TrimPrefix(before, "export "))
		if !isAssignment || !isValidFieldName(name) {
			return nil, nil
		}
		value, next, err := parseEnvValue(start[len(before)+1:])
		if err != nil {
			return nil, fmt.Errorf("line %d %w", 1+strings.Count(data[:len(data)-len(start)], "\n"), err)
		}
		if fields == nil {
			fields = map[string]string{}
		}
		fields[name] = value
		rest = next
	}
	return fields, nil
}

// parseEnvValue parses the value at the start of s, which follows an equals sign. rest starts at the next line.
func parseEnvValue(s string) (value, rest string, err error) {
	s = strings.TrimLeft(s, " \t")
	if s == "" || s[0] != '"' && s[0] != '\'' {
		value, rest, _ = strings.Cut(s, "\n")
		if strings.Contains(value, " #") || strings.Contains(value, "\t#") {
			return "", "", errors.New("has a # that could start a comment; quote the value")
		}
		return strings.TrimRight(value, " \t"), rest, nil
	}
	quote := s[0]
	for i := 1; i < len(s); i++ {
		if s[i] == '\\' && quote == '"' {
			i++
		} else if s[i] == quote {
			tail, rest, _ := strings.Cut(s[i+1:], "\n")
			tail = strings.TrimSpace(tail)
			if tail != "" && tail[0] != '#' {
				return "", "", errors.New("has text after a closing quote")
			}
			value = s[1:i]
			if quote == '"' && strings.Contains(value, `\`) {
				value = strings.NewReplacer(`\n`, "\n", `\"`, `"`, `\\`, `\`, `\$`, "$").Replace(value)
			}
			return value, rest, nil
		}
	}
	return "", "", errors.New("has an unterminated quote")
}

// isValidFieldName reports whether s is a valid Kubernetes secret key, which is safe as a file name and a variable name.
func isValidFieldName(s string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	return s != "" && len(s) <= 253 && s != "." && s != ".." && strings.Trim(s, letters) == ""
}

func validateFieldNames(fields map[string]string) error {
	for name := range fields {
		if !isValidFieldName(name) {
			return errors.New("a field name contains characters other than letters, digits, '-', '_' and '.'; list the keys that the pod needs")
		}
	}
	return nil
}

// hasKeyLine reports whether a line of data starts with "KEY=" or "KEY: ". That indicates fields in an unsupported format,
// such as YAML.
func hasKeyLine(data, key string) bool {
	for line := range strings.Lines(decodeText(data)) {
		rest, ok := strings.CutPrefix(strings.TrimPrefix(strings.TrimSpace(line), "export "), key)
		rest = strings.TrimSpace(rest)
		if ok && (strings.HasPrefix(rest, "=") || strings.HasPrefix(rest, ": ")) {
			return true
		}
	}
	return false
}

// listFieldValues returns the field values of value, if it is itself a JSON object or an env file.
func listFieldValues(value string) []string {
	fields, _ := parseFields(value) // a malformed value has no fields
	var values []string
	for _, field := range fields {
		values = append(values, field)
	}
	return values
}

// parseDockerConfig returns the Docker config file in a pull secret, and its credentials for redaction.
func parseDockerConfig(data string) (config []byte, credentials []string, err error) {
	if fields, _ := parseFields(data); fields[".dockerconfigjson"] != "" { // json.Unmarshal below rejects malformed data
		data = fields[".dockerconfigjson"]
	}
	config = []byte(decodeText(data))
	var file struct {
		Auths map[string]struct{ Auth, Password, IdentityToken, RegistryToken string }
	}
	if json.Unmarshal(config, &file) != nil || file.Auths == nil {
		return nil, nil, errors.New(`a pull secret must be a Docker config file: a JSON object with "auths"`)
	}
	for _, entry := range file.Auths {
		pair, _ := base64.StdEncoding.DecodeString(entry.Auth) // the image pull reports invalid base64
		_, password, _ := strings.Cut(string(pair), ":")
		credentials = append(credentials, entry.Auth, entry.Password, entry.IdentityToken, entry.RegistryToken, password)
	}
	return config, credentials, nil
}
