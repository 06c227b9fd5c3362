package kube

import (
	"slices"
	"strconv"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// MaxClaimTemplates is the maximum number of volumeClaimTemplates of a StatefulSet.
const MaxClaimTemplates = 64

// parseStatefulSet parses a StatefulSet of one replica. Its pod has the identity that Kubernetes gives that replica: the
// name NAME-ORDINAL, as host name and in the downward API, and the claims TEMPLATE-NAME-ORDINAL.
func (b *specBuilder) parseStatefulSet(statefulSet, metadata yamlnode.Object) {
	if replicas := statefulSet.Get("replicas"); replicas.NonNegativeInt() > 1 {
		replicas.Errorf("not supported: a VM runs one replica, which would wait for its peers; set it to 1")
	} else {
		checkSingleReplica(replicas)
	}
	ordinal := statefulSet.Get("ordinals").Object(ordinalsSchema).Get("start").NonNegativeInt()
	nameField := metadata.Get("name")
	b.statefulPodName = nameField.Required().Match(podfield.HostPattern, "a host name") + "-" + strconv.Itoa(ordinal)
	if len(b.statefulPodName) > podfield.MaxHostnameLength {
		nameField.Errorf("with its ordinal, is longer than the %d characters of a host name", podfield.MaxHostnameLength)
	}
	setMapEntry(&b.spec.Labels, "statefulset.kubernetes.io/pod-name", b.statefulPodName)
	setMapEntry(&b.spec.Labels, "apps.kubernetes.io/pod-index", strconv.Itoa(ordinal))
	b.governingService = statefulSet.Get("serviceName").Text()
	b.parseClaimTemplates(statefulSet.Get("volumeClaimTemplates"))
	retention := statefulSet.Get("persistentVolumeClaimRetentionPolicy").Object(retentionSchema).Get("whenDeleted")
	if retention.Enum("Retain", "Delete") == "Delete" {
		retention.Warnf("Delete is ignored: a claim is kept until berth prune --volumes")
	}

	// At most one process has the identity at any time.
	b.spec.Policy.UpdateMode = pod.UpdateRecreate
	if partition := b.parseStrategy(statefulSet.Get("updateStrategy"), "OnDelete").Get("partition"); partition.NonNegativeInt() > 0 {
		partition.Warnf("ignored: %s", immediateUpdateMessage)
	}
	b.parseLongRunningController(statefulSet, metadata)
	if !b.spec.HostNetwork {
		b.spec.Hostname = b.statefulPodName
	}
}

func (b *specBuilder) parseClaimTemplates(list yamlnode.Value) {
	items := list.Items()
	if len(items) > MaxClaimTemplates {
		list.Errorf("has more than the limit of %d claim templates", MaxClaimTemplates)
		return
	}
	for _, item := range items {
		nameField := parseClaim(item)
		name := podfield.ParseName(nameField)
		if slices.ContainsFunc(b.claimTemplates, func(template pod.Volume) bool { return template.Name == name }) {
			nameField.Errorf("another claim template is named %s", yamlnode.Quote(name))
		}
		volume := pod.Volume{Name: name, NamedVolume: b.getClaimVolumeName(nameField, name+"-"+b.statefulPodName)}
		b.claimTemplates = append(b.claimTemplates, volume)
	}
}
