package manifest

import (
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

const claimVolume = "volumes: [{name: v, persistentVolumeClaim: {claimName: orders}}]"

func buildClaim(spec string) string {
	return "---\nkind: PersistentVolumeClaim\nmetadata: {name: orders}\nspec: {" + spec + "}\n"
}

func buildStatefulSet(fields, spec string) string {
	return "metadata: {name: db}\n" + buildController("StatefulSet", fields, spec)
}

func TestKubernetes_ClaimNames(t *testing.T) {
	const template = "volumeClaimTemplates: [{metadata: {name: v}}]"
	for text, expected := range map[string]string{
		buildPod("", claimVolume):                                      "orders",
		buildPod("", claimVolume) + "metadata: {namespace: default}":   "orders",
		buildPod("", claimVolume) + "metadata: {namespace: shop}":      "shop_orders",
		buildPod("", claimVolume) + buildClaim("storageClassName: ''"): "orders",
		buildStatefulSet(template, ""):                                 "v-db-0",
		buildStatefulSet(template, "volumes: [{name: v}]"):             "v-db-0",
		buildStatefulSet(template+", ordinals: {start: 3}", ""):        "v-db-3",
	} {
		result := requireAccepted(t, podKey, text)
		testutil.AssertDeepEqual(t, result.Spec.Volumes, []pod.Volume{{Name: "v", NamedVolume: expected}})
		testutil.AssertDeepEqual(t, result.Warnings, nil)
	}
}

func TestKubernetes_StatefulSetIdentity(t *testing.T) {
	spec := requireAccepted(t, podKey, buildStatefulSet("serviceName: db", "hostname: other")).Spec
	testutil.AssertEqual(t, "host name", spec.Hostname, "db-0")
	testutil.AssertEqual(t, "index label", spec.Labels["apps.kubernetes.io/pod-index"], "0")
	testutil.AssertEqual(t, "update mode", spec.Policy.UpdateMode, pod.UpdateRecreate)
	hostNetworkSpec := requireAccepted(t, podKey, buildStatefulSet("", "hostNetwork: true")).Spec
	testutil.AssertEqual(t, "host name on the host's network", hostNetworkSpec.Hostname, "")
	testutil.AssertEqual(t, "key", InferKey(buildStatefulSet("", "")), "berth-pod-db")
}

func TestKubernetes_ClaimWarnings(t *testing.T) {
	for _, test := range []struct{ text, expected string }{
		{buildPod("", claimVolume) + buildClaim("storageClassName: premium-rwo"), "a claim is a directory"},
		{buildPod("", claimVolume) + buildClaim("resources: {limits: {storage: 1Gi}}"), "limits: ignored"},
		{buildPod("", "") + buildClaim("volumeMode: Block"), `no volume has the claimName "orders"`},
		{buildPod("", "") + "---\nkind: PersistentVolume", "PersistentVolume document is ignored"},
		{buildStatefulSet("persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}", ""), "berth prune --volumes"},
		{buildStatefulSet("updateStrategy: {rollingUpdate: {partition: 1}}", ""), "updates the pod at once"},
	} {
		assertWarnings(t, requireAccepted(t, podKey, test.text), test.expected)
	}
}

func TestKubernetes_InvalidClaims(t *testing.T) {
	for _, test := range []struct{ text, expected string }{
		{buildPod("", "volumes: [{name: v, persistentVolumeClaim: {claimName: ../x}}]"), "not a valid name"},
		{buildPod("", claimVolume) + "metadata: {namespace: ../x}", "not a valid name"},
		{buildPod("", claimVolume) + buildClaim("volumeName: disk-1"), "for existing data"},
		{buildPod("", claimVolume) + buildClaim("dataSource: {name: snapshot}"), "for existing data"},
		{buildPod("", claimVolume) + buildClaim("volumeMode: Block"), "BlockDevice"},
		{buildPod("", claimVolume) + buildClaim("accessModes: [ReadWriteOncePod]"), "use ReadWriteOnce"},
		{buildPod("", claimVolume) + buildClaim("") + buildClaim(""), "another PersistentVolumeClaim"},
		{buildPod("", claimVolume) + "---\nkind: PersistentVolume", "remove this document"},
		{buildPod("", "volumes: [{name: v}]") + "metadata: {annotations: {berth/seed-volumes: v}}", "no persistentVolumeClaim volume"},
		{buildStatefulSet("replicas: 3", ""), "set it to 1"},
		{buildStatefulSet("replicas: 0", ""), "berth stop"},
		{buildStatefulSet("volumeClaimTemplates: [{metadata: {name: v}}, {metadata: {name: v}}]", ""), "another claim template"},
		{buildController("StatefulSet", "", ""), "metadata.name: is required"},
	} {
		requireRejected(t, podKey, test.text, test.expected)
	}
}
