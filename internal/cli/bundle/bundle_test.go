package bundle

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"berth/internal/intent/manifest"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// projectFiles has the content of each file of a project by relative path. The main file is compose.yaml.
type projectFiles map[string]string

// writeProject writes files to a new directory named shop, and returns the path of the main file.
func writeProject(t *testing.T, files projectFiles) string {
	dir := filepath.Join(t.TempDir(), "shop")
	for name, content := range files {
		path := filepath.Join(dir, name)
		testutil.RequireNoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testutil.RequireNoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
	return filepath.Join(dir, "compose.yaml")
}

func loadPath(mainPath string, options Options) *Bundle {
	if options.LookupEnv == nil {
		options.LookupEnv = func(string) (string, bool) { return "", false }
	}
	options.OverrideFiles = FindOverrideFiles(mainPath)
	return Load(mainPath, string(testutil.MustGet(os.ReadFile(mainPath))), options)
}

func loadProject(t *testing.T, files projectFiles, options Options) *Bundle {
	return loadPath(writeProject(t, files), options)
}

// parseServices returns the spec of each service of a valid bundle.
func parseServices(t *testing.T, project *Bundle) map[string]pod.Spec {
	t.Helper()
	application, err := manifest.ParseApplication(pod.KeyApplicationPrefix+project.ProjectName, project.Text)
	if err != nil || len(project.Errors) > 0 {
		t.Fatalf("errors %q and %v for the value:\n%s", project.Errors, err, project.Text)
	}
	specs := map[string]pod.Spec{}
	for _, member := range application.Members {
		specs[member.Spec.Membership.Member] = member.Spec
	}
	return specs
}

// lookupSecret is the pod.SecretLookup of a bundle whose secrets have not been bound.
func (b *Bundle) lookupSecret(reference pod.SecretRef) map[string]string {
	payload := b.Secrets[slices.IndexFunc(b.Secrets, func(secret Secret) bool { return secret.ID+":0" == reference.Name })].Payload
	fields := map[string]string{"0": string(payload)}
	_ = json.Unmarshal(payload, &fields) // a file has no fields
	return map[string]string{reference.Key: fields[reference.Key]}
}

// listMountedFiles returns the content of each embedded file of spec by its path in the container.
func listMountedFiles(project *Bundle, spec pod.Spec) map[string]string {
	files := map[string]string{}
	for _, mount := range spec.Containers[0].Mounts {
		volume := spec.Volumes[slices.IndexFunc(spec.Volumes, func(volume pod.Volume) bool { return volume.Name == mount.Volume })]
		if volume.Files == nil {
			continue
		}
		for _, item := range volume.Files.Items {
			path := strings.TrimSuffix(mount.Path+"/"+item.Path, "/"+mount.SubPath)
			files[path] = string(item.Data)
			if item.Secret != nil {
				files[path] = project.lookupSecret(*item.Secret)[item.Secret.Key]
			}
		}
	}
	return files
}

func newPasswordProject() projectFiles {
	return projectFiles{
		"compose.yaml": `x-anchor: &anchor {URL: "postgres://shop:${DB_PASSWORD}@db/shop"}
services:
  db:
    image: postgres:${DB_TAG}
    environment: [POSTGRES_PASSWORD=$DB_PASSWORD, POSTGRES_USER=shop, INHERITED, "DEFAULT=${UNSET:-1.10}"]
    healthcheck: {test: "check --password ${DB_PASSWORD} $$HOME"}
  web:
    image: web
    build: {context: ., args: {TOKEN: $DB_PASSWORD}}
    command: serve --key "${API_KEY}" --port 80
    env_file: web.env
    environment: {<<: *anchor, MODE: explicit}
    labels: {auth: $DB_PASSWORD, tag: $DB_TAG}
    secrets: [token, variable]
    configs: [rendered]
    volumes: ["./conf:/conf:ro"]
secrets:
  token: {file: conf/token.txt}
  variable: {environment: DB_PASSWORD}
  unused: {file: missing.txt}
configs:
  rendered: {content: "password: ${DB_PASSWORD}"}
`,
		".env":           "DB_TAG=18\nDB_PASSWORD=hunter-db\nAPI_KEY='hunter $api'\nINHERITED=hunter-inherited\nUNUSED=hunter-unused\n",
		"web.env":        "# comment\nMODE=hunter-overridden\nSESSION=\"hunter\nsession\"\n",
		"conf/token.txt": "hunter-token\n",
		"conf/app.env":   "A=hunter-mounted\n",
		"conf/tls.key":   "-----BEGIN PRIVATE KEY-----\nhunter-key\n",
		"conf/app.conf":  "root $document_root;  \n\n  indented\n",
	}
}

func TestLoad_PasswordsReachOnlyTheContainers(t *testing.T) {
	for _, isInline := range []bool{false, true} {
		project := loadProject(t, newPasswordProject(), Options{InlineSecrets: isInline})
		specs := parseServices(t, project)
		testutil.AssertEqual(t, "a password is in the value", strings.Contains(project.Text, "hunter"), isInline)
		testutil.AssertEqual(t, "there is no secret", len(project.Secrets) == 0, isInline)
		testutil.AssertEqual(t, "a password is in a warning", strings.Contains(strings.Join(project.Warnings, ""), "hunter"), false)

		db := specs["db"].Containers[0]
		testutil.AssertEqual(t, "image", db.Image, "postgres:18")
		testutil.AssertDeepEqual(t, db.Resolve(nil, project.lookupSecret).Env,
			[]string{"DEFAULT=1.10", "INHERITED=hunter-inherited", "POSTGRES_PASSWORD=hunter-db", "POSTGRES_USER=shop"})
		testutil.AssertDeepEqual(t, db.SubstituteSecrets(db.HealthCheck.Test, project.lookupSecret),
			[]string{"CMD-SHELL", "check --password hunter-db $HOME"})
		web := specs["web"].Containers[0].Resolve(nil, project.lookupSecret)
		testutil.AssertDeepEqual(t, web.Args, []string{"serve", "--key", "hunter $api", "--port", "80"})
		testutil.AssertDeepEqual(t, web.Env, []string{"MODE=explicit", "SESSION=hunter\nsession", "URL=postgres://shop:hunter-db@db/shop"})
		files := newPasswordProject()
		testutil.AssertDeepEqual(t, listMountedFiles(project, specs["web"]), map[string]string{
			"/run/secrets/token": "hunter-token\n", "/run/secrets/variable": "hunter-db", "/rendered": "password: hunter-db",
			"/conf/token.txt": "hunter-token\n", "/conf/app.env": files["conf/app.env"], "/conf/tls.key": files["conf/tls.key"],
			"/conf/app.conf": files["conf/app.conf"],
		})
	}
}

func TestLoad_ChangeAffectsOnlyItsUsers(t *testing.T) {
	files := newPasswordProject()
	before := loadProject(t, files, Options{})
	files[".env"] = strings.Replace(files[".env"], "$api", "$new", 1)
	after := loadProject(t, files, Options{})
	testutil.AssertEqual(t, "value", after.Text, before.Text)
	var changedIDs []string
	for i, secret := range after.Secrets {
		if string(secret.Payload) != string(before.Secrets[i].Payload) {
			changedIDs = append(changedIDs, secret.ID)
		}
	}
	testutil.AssertDeepEqual(t, changedIDs, []string{"berth-shop-web-" + string(pod.ComputeHash("shop\nservice web"))[:8]})
}

func TestLoad_EncodingAndQuotingDoNotMatter(t *testing.T) {
	clean := loadProject(t, newPasswordProject(), Options{})
	files := newPasswordProject()
	files[".env"] = strings.NewReplacer("=18", ` = "18" # tag`,
		"DB_PASSWORD=hunter-db", "export DB_PASSWORD='hunter-db'").Replace(files[".env"])
	for name, content := range files {
		files[name] = "\ufeff" + strings.ReplaceAll(content, "\n", "\r\n")
	}
	mainPath := writeProject(t, files)
	converted := loadPath(mainPath, Options{})
	testutil.AssertDeepEqual(t, converted.Text, clean.Text)
	testutil.AssertDeepEqual(t, converted.Secrets, clean.Secrets)

	verbatim := loadPath(mainPath, Options{VerbatimFiles: true})
	testutil.AssertEqual(t, "verbatim file", listMountedFiles(verbatim, parseServices(t, verbatim)["web"])["/conf/app.conf"],
		files["conf/app.conf"])
}

func TestLoad_MergesFiles(t *testing.T) {
	project := loadProject(t, projectFiles{
		"compose.yaml": `include: [cache/compose.yaml]
services:
  web:
    extends: {file: base/common.yaml, service: base}
    environment: {B: main, GONE: main}
    ports: ["80:80"]
    command: [main]
    depends_on: {cache: {condition: service_started}, debug: {condition: service_started, required: false}}
  debug: {image: debug, profiles: [debug]}
  backup: {image: backup, profiles: [backup]}
`,
		"compose.override.yaml": `services:
  web:
    environment: {C: override, GONE: !reset null}
    ports: !override ["8080:80"]
    command: [override]
    volumes: ["./two.txt:/replaced:ro"]
`,
		".env":    "COMPOSE_PROFILES=backup\n",
		"two.txt": "two",
		"base/common.yaml": "services:\n  base: {image: web, environment: [A=base, B=base], " +
			"volumes: [./one.txt:/one:ro, ./one.txt:/replaced:ro]}",
		"base/one.txt":       "one",
		"cache/compose.yaml": "services:\n  cache: {image: 'cache:${TAG}', volumes: [./cache.conf:/cache.conf:ro]}",
		"cache/.env":         "TAG=8",
		"cache/cache.conf":   "\x00\xff",
	}, Options{})
	specs := parseServices(t, project)
	testutil.AssertEqual(t, "service count", len(specs), 3)
	web := specs["web"].Containers[0]
	testutil.AssertDeepEqual(t, web.Resolve(nil, nil).Env, []string{"A=base", "B=main", "C=override"})
	testutil.AssertDeepEqual(t, web.Args, []string{"override"})
	testutil.AssertEqual(t, "has the port 80", slices.ContainsFunc(web.Ports, func(port pod.Port) bool { return port.HostPort == 80 }), false)
	testutil.AssertDeepEqual(t, listMountedFiles(project, specs["web"]), map[string]string{"/one": "one", "/replaced": "two"})
	testutil.AssertEqual(t, "included image", specs["cache"].Containers[0].Image, "cache:8")
	testutil.AssertDeepEqual(t, listMountedFiles(project, specs["cache"]), map[string]string{"/cache.conf": "\x00\xff"})
	testutil.AssertEqual(t, "image of the active profile", specs["backup"].Containers[0].Image, "backup")

	again := loadProject(t, projectFiles{"compose.yaml": project.Text, ".env": "COMPOSE_PROJECT_NAME=other"}, Options{})
	testutil.AssertEqual(t, "value after a second bundling", again.ProjectName+again.Text, "shop"+project.Text)
}

func TestLoad_ProjectName(t *testing.T) {
	const services = "services: {web: {image: web}} # unchanged\n"
	for expected, files := range map[string]projectFiles{
		"shop":     {"compose.yaml": services},
		"named":    {"compose.yaml": "name: named\n" + services, ".env": "UNUSED=1"},
		"variable": {"compose.yaml": "name: named\n" + services, ".env": "COMPOSE_PROJECT_NAME=variable"},
	} {
		project := loadProject(t, files, Options{})
		testutil.AssertEqual(t, "name", project.ProjectName, expected)
		testutil.AssertEqual(t, "value", project.Text, files["compose.yaml"])
	}
}

func TestLoad_DiagnosticsHaveTheUsersPositions(t *testing.T) {
	mainPath := writeProject(t, projectFiles{
		"compose.yaml": `include: [sub.yaml, loop.yaml]
services:
  web:
    image: web:${TAG:?choose one}
    env_file: [missing.env, broken.env]

    restart: alwys
  first: {extends: second}
  second: {extends: first, image: a}
`,
		"compose.override.yaml": "services:\n  web:\n    ports: [http]\n",
		"sub.yaml":              "services:\n  db:\n    image: db\n    imagee: db\n",
		"loop.yaml":             "include: [loop.yaml]",
		"broken.env":            "A=1\nB=\"hunter\n",
	})
	t.Chdir(filepath.Dir(mainPath))
	project := loadPath("compose.yaml", Options{})
	_, err := manifest.ParseApplication("berth-app-shop", project.Text)
	diagnostics := "\n" + strings.Join(slices.Concat(project.Errors, project.LocateDiagnostics(strings.Split(err.Error(), "\n"))), "\n")
	testutil.AssertContains(t, diagnostics,
		"\nline 4: services.web.image: required variable TAG is missing a value: choose one",
		"\nline 5: services.web.env_file[0]: read missing.env: no such file",
		"\nline 7: services.web.restart: ", "extends itself", "\nbroken.env: line ",
		"\ncompose.override.yaml: line 3: services.web.ports[0]: ", "\nsub.yaml: line 4: services.db.imagee: unknown field",
		"\nloop.yaml: line 1: include[0]: loop.yaml includes itself")
	testutil.AssertEqual(t, "a password is in a diagnostic", strings.Contains(diagnostics, "hunter"), false)
}

func TestLoad_WarnsOfUnsetVariables(t *testing.T) {
	project := loadProject(t, projectFiles{
		"compose.yaml": "services: {web: {image: web, environment: {A: $MISSING, B: '${OPTIONAL:-}${URL:+http://${URL}}', C: $PASSWORD}}}",
		".env":         "OTHER='$quoted'\nPASSWORD=abc$hunter\n",
	}, Options{})
	testutil.AssertEqual(t, "warning count", len(project.Warnings), 2)
	testutil.AssertContains(t, strings.Join(project.Warnings, "\n"), ".env: line 2: a $ refers to", "the variable MISSING is not set")
}

func TestLoad_WritableDirectories(t *testing.T) {
	mainPath := writeProject(t, projectFiles{
		"compose.yaml": `services:
  app: {image: app, volumes: [./conf:/conf, ./data:/data, ./state:/state, ./tls:/tls, ./www/uploads:/uploads]}
  proxy: {image: proxy, volumes: ["./www:/www:ro", "./data:/data:ro"]}
`,
		"conf/app.ini": "shipped", "data/db": "local\x00", "state/db.json": "local", "www/index.html": "page", "www/uploads/a": "local\x00",
		".gitignore": "/state\n", "tls/db.key": "-----BEGIN PRIVATE KEY-----",
	})
	testutil.RequireNoError(t, exec.Command("git", "init", "--quiet", filepath.Dir(mainPath)).Run())
	project := loadPath(mainPath, Options{})
	specs := parseServices(t, project)
	testutil.AssertContains(t, project.Text, "shipped", "www/index.html", "./www/uploads:/www/uploads:ro")
	testutil.AssertEqual(t, "local data is in the value",
		strings.Contains(project.Text, "db") || strings.Contains(project.Text, "uploads/a"), false)
	testutil.AssertEqual(t, "mount count of the proxy", len(specs["proxy"].Containers[0].Mounts), 3)
	testutil.AssertContains(t, strings.Join(project.Warnings, "\n"), "the files in ./data are not deployed", "files that Git ignores")

	local := loadPath(mainPath, Options{IsLocal: true})
	for _, volume := range parseServices(t, local)["app"].Volumes {
		testutil.AssertContains(t, volume.HostPath.Path, filepath.Dir(mainPath))
	}
}

func TestLoad_EmbedsOrRefusesWritableInitDirectory(t *testing.T) {
	files := projectFiles{
		"compose.yaml":     "services: {db: {image: postgres, volumes: ['./init:/docker-entrypoint-initdb.d']}}",
		"init/dump.sql.gz": "\x1f\x8b\x00",
	}
	project := loadPath(writeProject(t, files), Options{})
	parseServices(t, project)
	testutil.AssertContains(t, project.Text, "init/dump.sql.gz")

	files["init/acme.json"] = `{"Account": {"PrivateKey": "MIIJ"}}`
	testutil.AssertContains(t, strings.Join(loadPath(writeProject(t, files), Options{}).Errors, "\n"), "has a private key", ":ro")
}

func TestLoad_RefusesLinkOutOfMountedDirectory(t *testing.T) {
	mainPath := writeProject(t, projectFiles{
		"compose.yaml": "services: {web: {image: web, volumes: ['./conf:/conf:ro']}}", "conf/a": "", "private": "hunter",
	})
	testutil.RequireNoError(t, os.Symlink("../private", filepath.Join(filepath.Dir(mainPath), "conf", "link")))
	project := loadPath(mainPath, Options{})
	testutil.AssertContains(t, strings.Join(project.Errors, "\n"), "conf/link", "stay inside the mounted directory")
	testutil.AssertEqual(t, "the link's target is in the value", strings.Contains(project.Text, "hunter"), false)
}

// FuzzEncodeDocument checks that any text survives as a variable and as a file, also without trailing spaces on the value's lines.
func FuzzEncodeDocument(f *testing.F) {
	for _, text := range []string{
		"", "1.10", "null", "a: b #c", "$A ${B} $$", " a \n  b\t\n\n", "\\\n\"", "\u0085\u2028\ufeff\x7f\x1b😀", "- -\n---\n",
		strings.Repeat(" ", 30000),
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !isText(text) || len(text) > 32<<10 || strings.HasPrefix(text, "berth-secret:") {
			return
		}
		project := loadProject(t, projectFiles{
			"compose.yaml": "services: {web: {image: web, environment: [TEXT], volumes: ['./file:/file:ro']}}", "file": text,
		}, Options{InlineSecrets: true, VerbatimFiles: true, LookupEnv: func(name string) (string, bool) {
			return map[string]string{"TEXT": text}[name], name == "TEXT"
		}})
		spec := parseServices(t, project)["web"]
		testutil.AssertDeepEqual(t, spec.Containers[0].Resolve(nil, nil).Env, []string{"TEXT=" + text})
		testutil.AssertDeepEqual(t, listMountedFiles(project, spec), map[string]string{"/file": text})
		for line := range strings.Lines(project.Text) {
			if strings.HasSuffix(line, " \n") || len(line) > 19000 {
				t.Fatalf("gpg would not sign the line %.100q unchanged", line)
			}
		}
	})
}
