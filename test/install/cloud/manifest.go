//go:build install && linux

package main

import (
	"log"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// manifest is the content of a plugin's manifest.binpb.
type manifest struct {
	Name, Revision, EntryPoint string
	Args                       []string
	StartTimeout, StopTimeout  time.Duration
	StartAttemptCount          uint64
}

// readManifest exits if the manifest is invalid, as the guest agent does.
func readManifest(path string) manifest {
	data, err := os.ReadFile(path)
	exitOnError(err)
	plugin := getFieldValues(data, 2)[0]
	limits := getFieldValues(data, 3)[0]
	result := manifest{
		Name: string(getFieldValues(plugin, 1)[0]), Revision: string(getFieldValues(plugin, 2)[0]),
		EntryPoint:        string(getFieldValues(plugin, 4)[0]),
		StartTimeout:      time.Duration(getVarint(getFieldValues(limits, 6)[0], 1)) * time.Second,
		StopTimeout:       time.Duration(getVarint(getFieldValues(limits, 8)[0], 1)) * time.Second,
		StartAttemptCount: getVarint(limits, 7),
	}
	for _, arg := range getFieldValues(plugin, 5) {
		result.Args = append(result.Args, string(arg))
	}
	if resolved, err := filepath.EvalSymlinks(result.EntryPoint); resolved != result.EntryPoint || len(result.getFullName()) > 46 {
		log.Fatalf("plugin %s: name exceeds 46 bytes, or entry point %s is not canonical: %v", result.getFullName(), result.EntryPoint, err)
	}
	return result
}

func (m manifest) getFullName() string { return m.Name + "_" + m.Revision }

func getVarint(message []byte, fieldNumber protowire.Number) uint64 {
	value, _ := protowire.ConsumeVarint(getFieldValues(message, fieldNumber)[0])
	return value
}

// getFieldValues returns every value of the field fieldNumber in a protobuf message, without tag and length prefix.
func getFieldValues(message []byte, fieldNumber protowire.Number) (values [][]byte) {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		exitOnError(protowire.ParseError(length))
		value := message[protowire.SizeTag(number):length]
		if kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		message = message[length:]
		if number == fieldNumber {
			values = append(values, value)
		}
	}
	return values
}
