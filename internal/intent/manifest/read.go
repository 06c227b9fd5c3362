package manifest

import (
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// File is the content of a manifest file or key, and the result of parsing it.
type File struct {
	// Result has a zero Spec for an application, and the warnings of all its members.
	Result
	// Members are the pods of an application, in dependency order. It is empty for the manifest of one pod.
	Members []Member
	// Key is the metadata key of the manifest.
	Key string
	// HasDefaultKey is set if neither the caller of Read nor the manifest names the pod or application.
	HasDefaultKey bool
	// Content is the text as UTF-8, including any signature. It is the value to store in Key.
	Content string
}

// SignatureOpener returns the signed text of content, or content itself if it has no signature and needs none.
type SignatureOpener func(content string) (string, error)

// Read converts data to UTF-8, removes its signature with openSignature, and parses it. An empty key is inferred from the
// text. The agent and every command read a manifest through this function, so that they agree.
//
// An error of openSignature is returned unchanged. After an error, the fields that were already determined are set:
// Content is empty only if data is empty or is not text.
func Read(key, data string, openSignature SignatureOpener) (File, error) {
	content, err := yamlnode.DecodeText(data)
	if err != nil {
		return File{}, errdefs.Permanent(err)
	}
	file := File{Key: key, Content: content}
	text, err := openSignature(content)
	if err != nil {
		return file, err
	}
	if key == "" {
		inferredKey, isNamed := inferNamedKey(text)
		file.Key = inferredKey
		file.HasDefaultKey = !isNamed
	}
	if _, isApplication := pod.ApplicationFromKey(file.Key); isApplication {
		application, err := ParseApplication(file.Key, text)
		file.Members = application.Members
		file.Warnings = application.Warnings
		return file, err
	}
	file.Result, err = Parse(file.Key, text)
	return file, err
}
