package manifest

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/test/testutil"
)

const applicationKey = pod.KeyApplicationPrefix + "shop"

// chartOutput has the form that helm template prints.
const chartOutput = `---
# Source: shop/templates/settings.yaml
kind: ConfigMap
metadata: {name: settings}
data: {MODE: live}
---
kind: PersistentVolumeClaim
metadata: {name: uploads}
---
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: http}, {port: 53, protocol: UDP}]
---
kind: Service
metadata: {name: db-peers, namespace: prod}
spec: {clusterIP: None, selector: {app: db}, ports: [{port: 5432}]}
---
kind: Deployment
metadata:
  name: web
  labels: {app.kubernetes.io/instance: shop}
  annotations: {berth/depends-on: "migrate, proxy"}
spec:
  replicas: 2
  template:
    metadata: {labels: {app: web, tier: front}}
    spec:
      volumes: [{name: uploads, persistentVolumeClaim: {claimName: uploads}}]
      containers:
      - name: web
        image: web:1
        envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: credentials}}]
        ports: [{name: http, containerPort: 8080}]
---
kind: Job
metadata:
  name: migrate
  labels: {app.kubernetes.io/instance: shop}
  annotations: {berth/depends-on: db}
spec:
  template:
    metadata: {labels: {app: web}}
    spec: {restartPolicy: Never, containers: [{name: migrate, image: "web:1"}]}
---
kind: StatefulSet
metadata: {name: db, namespace: prod, labels: {app.kubernetes.io/instance: shop}}
spec:
  serviceName: db-peers
  volumeClaimTemplates: [{metadata: {name: data}}]
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: db, image: "postgres:18"}]}
`

func requireApplication(t *testing.T, text string) Application {
	t.Helper()
	application, err := ParseApplication(applicationKey, text)
	testutil.RequireNoError(t, err)
	return application
}

func listMemberNames(application Application) []pod.Name {
	var names []pod.Name
	for _, member := range application.Members {
		names = append(names, member.Name)
	}
	return names
}

func TestParseApplication_ChartOutput(t *testing.T) {
	testutil.AssertEqual(t, "key", InferKey(chartOutput), applicationKey)
	application := requireApplication(t, chartOutput)
	testutil.AssertDeepEqual(t, listMemberNames(application), []pod.Name{"shop-db", "shop-migrate", "shop-web"})
	db, migrate, web := application.Members[0], application.Members[1], application.Members[2]
	testutil.AssertDeepEqual(t, web.Spec.Membership, pod.Membership{Application: "shop", Member: "web"})
	testutil.AssertDeepEqual(t, web.Spec.Policy.DependsOn, []pod.Dependency{{Pod: "shop-migrate"}, {Pod: "proxy"}})
	testutil.AssertEqual(t, "variable", web.Spec.Containers[0].Env[0].Value, "live")
	testutil.AssertEqual(t, "claim", web.Spec.Volumes[0].NamedVolume, "uploads")
	testutil.AssertEqual(t, "claim of the template", db.Spec.Volumes[0].NamedVolume, "prod_data-db-0")

	testutil.AssertDeepEqual(t, web.Spec.Policy.Services, []pod.Service{{Name: "web", Namespace: "default", Ports: []pod.ServicePort{
		{Protocol: pod.TCP, Port: 80, TargetPort: 8080}, {Protocol: pod.UDP, Port: 53, TargetPort: 53},
	}}})
	testutil.AssertDeepEqual(t, migrate.Spec.Policy.Services, nil)
	testutil.AssertDeepEqual(t, db.Spec.Policy.Services,
		[]pod.Service{{Name: "db-0.db-peers", Namespace: "prod"}, {Name: "db-peers", Namespace: "prod"}})

	testutil.AssertContains(t, strings.Join(application.Warnings, "\n"), "spec.replicas")
	testutil.AssertDeepEqual(t, web.Warnings, application.Warnings)
	testutil.AssertDeepEqual(t, db.Warnings, nil)
}

func TestParseApplication_EditChangesOnlyAffectedHashes(t *testing.T) {
	original := requireApplication(t, chartOutput)
	for edit, expected := range map[[2]string][]pod.Name{
		{"MODE: live", "MODE: test"}: {"shop-web"},
		{"web:1", "web:2"}:           {"shop-migrate", "shop-web"},
		{"port: 80,", "port: 81,"}:   nil,
		{"berth/depends-on: db", ""}: nil,
	} {
		var changed []pod.Name
		for i, member := range requireApplication(t, strings.ReplaceAll(chartOutput, edit[0], edit[1])).Members {
			if member.Spec.Hash() != original.Members[i].Spec.Hash() {
				changed = append(changed, member.Name)
			}
		}
		testutil.AssertDeepEqual(t, changed, expected)
	}
}

func TestParseApplication_Errors(t *testing.T) {
	for edit, expected := range map[[2]string]string{
		{"name: migrate\n", "name: web\n"}:                     "is also named",
		{"name: migrate\n", "generateName: x\n"}:               "metadata.name: is required",
		{"name: migrate\n", "name: ../x\n"}:                    "is not a valid name",
		{"depends-on: db", "depends-on: web"}:                  "shop-migrate -> shop-web -> shop-migrate",
		{"depends-on: db", "depends-on: migrate"}:              "shop-migrate -> shop-migrate",
		{"depends-on: db", "depends-on: db cache"}:             "is not a valid name",
		{"name: db-peers,", "name: DB,"}:                       "not a DNS label",
		{"port: 53, protocol: UDP", "port: 80"}:                "already has tcp port 80",
		{"clusterIP: None", "type: ExternalName"}:              "use the external name",
		{"kind: PersistentVolumeClaim", "kind: NetworkPolicy"}: "firewall",
		{chartOutput, "id: web\nlaunchables: {}"}:              "berth-pod-NAME",
		{"db-peers, namespace: prod}\nspec: {clusterIP: None, selector: {app: db}", "web}\nspec: {selector: {app: web}"}: "another Service",
	} {
		_, err := ParseApplication(applicationKey, strings.Replace(chartOutput, edit[0], edit[1], 1))
		if !errdefs.IsPermanent(err) {
			t.Fatalf("%q: got %v, expected a permanent error", edit[1], err)
		}
		testutil.AssertContains(t, err.Error(), expected)
	}
}

func TestParseApplication_Warnings(t *testing.T) {
	for edit, expected := range map[[2]string]struct {
		warning     string
		memberCount int
	}{
		{"replicas: 2", "replicas: 0"}:                             {"has no pod", 2},
		{"berth/depends-on: db", "helm.sh/hook: pre-delete"}:       {"the document is ignored", 2},
		{"berth/depends-on: db", "helm.sh/hook: post-install"}:     {"order it with berth/depends-on", 3},
		{"migrate, proxy", "migrat"}:                               {"did you mean migrate?", 3},
		{"targetPort: http", "targetPort: https"}:                  {`no selected container has a tcp port named "https"`, 3},
		{"db-peers, namespace: prod", "db-peers, namespace: test"}: {"selects the labels of no pod", 3},
		{"clusterIP: None", "type: LoadBalancer"}:                  {"hostPort", 3},
		{"{labels: {app: db}}", "{labels: {app: web}}"}:            {"selects 2 workloads", 3},
	} {
		application := requireApplication(t, strings.Replace(chartOutput, edit[0], edit[1], 1))
		testutil.AssertContains(t, strings.Join(application.Warnings, "\n"), expected.warning)
		testutil.AssertEqual(t, "members", len(application.Members), expected.memberCount)
	}
}

func TestParse_ApplicationUnderPodKey(t *testing.T) {
	requireRejected(t, podKey, chartOutput, "berth-app-NAME")
	requireRejected(t, podKey, "services: {web: {image: nginx}}", "Compose file", "berth-app-x")
}

func TestParse_InvalidServiceOfSinglePodIsIgnored(t *testing.T) {
	text := "metadata: {labels: {app: x}}\n" + buildPod("", "") +
		"---\nkind: Service\nmetadata: {name: x}\nspec: {selector: {app: x}, ports: [{port: 80}]}"
	testutil.AssertEqual(t, "services", len(requireAccepted(t, podKey, text).Spec.Policy.Services), 1)
	result := requireAccepted(t, podKey, strings.Replace(text, "port: 80", "port: 80, weight: 1", 1))
	testutil.AssertDeepEqual(t, result.Spec.Policy.Services, nil)
	assertWarnings(t, result, "weight: unknown field; the Service is ignored")
}

func TestParse_InvalidCronJobs(t *testing.T) {
	valid := readFile(t, "testdata/complete/cronjob.yaml")
	for edit, expected := range map[[2]string]string{
		{"30 2 * * mon-fri", "30 2 * *"}:                   "is not a schedule",
		{"30 2 * * mon-fri", "0 0 31 2 *"}:                 "never occurs",
		{"30 2 * * mon-fri", "CRON_TZ=UTC 0 0 * * *"}:      "a field of its own",
		{"Europe/Berlin", "Berlin"}:                        "is not a time zone",
		{"Forbid", "forbid"}:                               "did you mean Forbid?",
		{"restartPolicy: OnFailure", "hostNetwork: false"}: "OnFailure or Never",
	} {
		requireRejected(t, podKey, strings.Replace(valid, edit[0], edit[1], 1), expected)
	}
}

func TestPinImages_Application(t *testing.T) {
	pinned, err := PinImages(applicationKey, chartOutput, func(reference string) (string, error) { return reference + digestSuffix, nil })
	testutil.RequireNoError(t, err)
	for _, member := range requireApplication(t, pinned).Members {
		testutil.AssertContains(t, member.Spec.Containers[0].Image, digestSuffix)
	}
}

func TestParseApplication_MutatedManifests(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	replacements := decodeTree(t, `[~, "", [], {}, [~], 0, -1, web, db, Service, "..", "\e[2J\n", {"\e": x}, {[a]: b}]`)[0].Content
	for range 250 {
		documents := decodeTree(t, chartOutput)
		nodes := documents.listNodes()
		*nodes[random.IntN(len(nodes))] = *replacements[random.IntN(len(replacements))]
		assertApplicationInvariants(t, documents.encodeYAML(t, 2))
	}
}

// assertApplicationInvariants asserts the invariants of ParseApplication that apply to every input.
func assertApplicationInvariants(t *testing.T, text string) {
	t.Helper()
	application, err := ParseApplication(applicationKey, text)
	messages := application.Warnings
	if err != nil {
		messages = strings.Split(err.Error(), "\n")
	}
	if strings.ContainsFunc(strings.Join(messages, " "), unicode.IsControl) {
		t.Errorf("control character in %q", messages)
	}
	names := listMemberNames(application)
	for i, member := range application.Members {
		var stored pod.Spec
		testutil.RequireNoError(t, json.Unmarshal(testutil.MustGet(json.Marshal(member.Spec)), &stored))
		testutil.AssertDeepEqual(t, stored, member.Spec)
		testutil.AssertEqual(t, "index of the name", slices.Index(names, member.Name), i)
		for _, dependency := range member.Spec.Policy.DependsOn {
			if slices.Index(names, dependency.Pod) >= i {
				t.Errorf("%s precedes its dependency %s in:\n%s", member.Name, dependency.Pod, text)
			}
		}
	}
}
