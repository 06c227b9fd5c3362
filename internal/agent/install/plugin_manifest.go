package install

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// The field numbers of the guest agent's ConfigurePlugin message and its nested messages.
const (
	// ConfigurePlugin
	fieldPlugin   protowire.Number = 2
	fieldManifest protowire.Number = 3

	// Plugin
	fieldName       protowire.Number = 1
	fieldRevisionID protowire.Number = 2
	fieldEntryPoint protowire.Number = 4
	fieldArguments  protowire.Number = 5

	// Manifest
	fieldStartTimeout      protowire.Number = 6
	fieldStartAttemptCount protowire.Number = 7
	fieldStopTimeout       protowire.Number = 8
	fieldPluginType        protowire.Number = 13

	// google.protobuf.Duration
	fieldSeconds protowire.Number = 1
)

const (
	pluginTypeDaemon = 1

	// These limits are short, because the guest agent delays sshd while it starts a plugin.
	startTimeoutSeconds = 5
	startAttemptCount   = 3
	stopTimeoutSeconds  = 10
)

// computeRevision returns a hash of the binary's path, its content and its flags. The guest agent detects a changed plugin
// only by its revision.
func (in Installation) computeRevision() (string, error) {
	binary, err := os.Open(in.Binary)
	if err != nil {
		return "", err
	}
	defer binary.Close()
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q", in.Binary, formatArgs(in.Flags))
	if _, err := io.Copy(hash, binary); err != nil {
		return "", err
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil)), nil
}

// encodeManifest returns the ConfigurePlugin message for Berth. It sets no resource limits, which child processes would share,
// and does not mark the plugin as boot-critical, which would make a failed launch terminate the guest agent.
func encodeManifest(binaryPath, revision string, args []string) []byte {
	pluginFields := [][]byte{
		encodeBytesField(fieldName, []byte(pluginName)),
		encodeBytesField(fieldRevisionID, []byte(revision)),
		encodeBytesField(fieldEntryPoint, []byte(binaryPath)),
	}
	for _, arg := range args {
		pluginFields = append(pluginFields, encodeBytesField(fieldArguments, []byte(arg)))
	}
	return slices.Concat(
		encodeBytesField(fieldPlugin, pluginFields...),
		encodeBytesField(fieldManifest,
			encodeBytesField(fieldStartTimeout, encodeVarintField(fieldSeconds, startTimeoutSeconds)),
			encodeVarintField(fieldStartAttemptCount, startAttemptCount),
			encodeBytesField(fieldStopTimeout, encodeVarintField(fieldSeconds, stopTimeoutSeconds)),
			encodeVarintField(fieldPluginType, pluginTypeDaemon),
		),
	)
}

// decodeEntryPoint returns the executable in manifest, or "" if manifest is invalid.
func decodeEntryPoint(manifest []byte) string {
	return string(findBytesField(findBytesField(manifest, fieldPlugin), fieldEntryPoint))
}

// findBytesField returns the first value of a length-delimited field in message, or nil.
func findBytesField(message []byte, field protowire.Number) []byte {
	for {
		number, wireType, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil
		}
		if number == field && wireType == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagLength:])
			return value
		}
		message = message[length:]
	}
}

// encodeBytesField returns a length-delimited field whose value is the concatenation of chunks.
func encodeBytesField(field protowire.Number, chunks ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), slices.Concat(chunks...))
}

func encodeVarintField(field protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), value)
}
