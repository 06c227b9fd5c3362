package kube

import (
	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
)

const (
	defaultNamespace     = "default"
	claimKind            = "PersistentVolumeClaim"
	persistentVolumeKind = "PersistentVolume"

	claimStorageMessage = "a claim is a directory on the disk of Berth's state directory"
	existingDataMessage = "a claim starts as an empty directory; for existing data, use a hostPath or gcePersistentDisk volume"
)

// resolveClaim returns the named volume for the claimName of a volume. The claim needs no document.
func (b *specBuilder) resolveClaim(nameField yamlnode.Value) string {
	name := podfield.ParseName(nameField)
	if document, ok := b.claims[name]; ok && !b.usedClaims[name] {
		parseClaim(document)
	}
	b.usedClaims[name] = true
	return b.getClaimVolumeName(nameField, name)
}

// getClaimVolumeName returns the named volume of a claim. As in Kubernetes, each namespace has its own claims; the
// separator is a character that no Kubernetes name contains.
func (b *specBuilder) getClaimVolumeName(field yamlnode.Value, claimName string) string {
	if b.namespace != defaultNamespace {
		claimName = b.namespace + "_" + claimName
	}
	return podfield.ValidateName(field, claimName)
}

// parseClaim validates a PersistentVolumeClaim document or a claim template, and returns its name field.
func parseClaim(value yamlnode.Value) yamlnode.Value {
	claim := value.Object(workloadSchema)
	claim.Get("apiVersion").Text() // Validates the type only.
	claim.Get("kind").Enum(claimKind)
	spec := claim.Get("spec").Object(claimSpecSchema)
	spec.Get("volumeMode").SupportedEnum("mount a hostPath of type BlockDevice", []string{"Filesystem"}, "Block")
	for _, mode := range spec.Get("accessModes").Items() {
		if mode.Enum("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod") == "ReadWriteOncePod" {
			mode.Errorf("not supported: every pod of the VM that names the claim can mount it; use ReadWriteOnce")
		}
	}
	// A request is a lower bound, which a directory on a shared disk cannot reserve.
	for _, entry := range spec.Get("resources").Object(claimResourcesSchema).Get("requests").Entries() {
		parseQuantity(entry.Value, 1)
	}
	return claim.Get("metadata").Object(metadataSchema).Get("name")
}

// validateStorageDocuments reports the claims and persistent volumes that have no effect. A
// PersistentVolume beside a claim is an error, because the pod would get an empty directory in place of its data.
func (s *resourceSet) validateStorageDocuments() {
	hasClaim := len(s.usedClaims) > 0 || s.hasClaimTemplate
	isDeclared := map[string]bool{}
	for _, resource := range s.resources {
		kindField := resource.Peek("kind")
		name := resource.Peek("metadata").Peek("name").PeekText()
		switch kind := kindField.PeekText(); {
		case kind == claimKind && !s.usedClaims[name]:
			kindField.Warnf("ignored: no volume has the claimName %s", yamlnode.Quote(name))
		case kind == claimKind && isDeclared[name]:
			kindField.Errorf("another %s is named %s", claimKind, yamlnode.Quote(name))
		case kind == claimKind:
			isDeclared[name] = true
		case kind == persistentVolumeKind && hasClaim:
			kindField.Errorf("not supported: %s, and remove this document", existingDataMessage)
		case kind == persistentVolumeKind:
			kindField.Warnf("the %s document is ignored: %s", persistentVolumeKind, clusterOnlyMessage)
		}
	}
}
