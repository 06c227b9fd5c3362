package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// PinImages returns text with each image reference replaced by the result of resolve, which it calls once per distinct
// reference. It preserves comments, layout and quoting. The images of a p2 manifest already have digests, and are
// not changed. Neither is a tag that berth/auto-update follows.
func PinImages(key, text string, resolve func(reference string) (string, error)) (string, error) {
	parser, expectedSpecs, err := parseSpecs(key, text)
	if err != nil {
		return "", err
	}
	pinnedReferences := map[string]string{}
	for _, spec := range expectedSpecs {
		for _, followed := range spec.ListFollowedTags() {
			pinnedReferences[followed] = followed
		}
	}
	referencesByOffset := map[int]string{}
	for _, image := range parser.EditableValues() {
		reference := image.Text()
		if _, ok := pinnedReferences[reference]; !ok {
			pinned, err := resolve(reference)
			if err != nil {
				return "", err
			}
			pinnedReferences[reference] = pinned
		}
		if pinnedReferences[reference] == reference {
			continue
		}
		offset, ok := image.FindOffset()
		if !ok {
			return "", fmt.Errorf("line %d: %s: cannot pin a reference that is split or escaped; write it as a plain scalar",
				image.Line(), image.Path())
		}
		referencesByOffset[offset] = reference
	}
	if len(referencesByOffset) == 0 {
		return text, nil
	}

	// Editing from the end keeps the remaining offsets valid.
	edited := parser.Source()
	for _, offset := range slices.Backward(slices.Sorted(maps.Keys(referencesByOffset))) {
		reference := referencesByOffset[offset]
		edited = edited[:offset] + pinnedReferences[reference] + edited[offset+len(reference):]
	}

	// An edit to an anchored scalar also changes its aliases, so verify that only the images differ.
	for _, spec := range expectedSpecs {
		for i := range spec.Containers {
			container := &spec.Containers[i]
			container.Image = cmp.Or(pinnedReferences[container.Image], container.Image)
		}
	}
	_, actualSpecs, err := parseSpecs(key, edited)
	if err != nil {
		return "", fmt.Errorf("pin images: %w", err)
	}
	if !reflect.DeepEqual(actualSpecs, expectedSpecs) {
		return "", fmt.Errorf("pin images: another field of %s would change too; give each image a value of its own, with no anchor", key)
	}
	return edited, nil
}

// parseSpecs returns the spec of each pod that text, the value of key, declares.
func parseSpecs(key, text string) (*yamlnode.Parser, []pod.Spec, error) {
	if _, isApplication := pod.ApplicationFromKey(key); !isApplication {
		parser, spec, err := parseSpec(key, text)
		return parser, []pod.Spec{spec}, err
	}
	parser, members, err := parseMembers(key, text)
	var specs []pod.Spec
	for _, member := range members {
		specs = append(specs, member.Spec)
	}
	return parser, specs, err
}
