package bundle

import (
	"strings"
	"testing"
)

func TestLoad_OmitsPasswordsThatNoProcessReceives(t *testing.T) {
	project := loadProject(t, projectFiles{
		".env": "TOKEN=hunter2\r\nLOKI_URL=https://user:hunter2@logs.example/push\r\nSITE=https://shop.example:8443/\r\n",
		"compose.yaml": `
services:
  web:
    image: web
    build: https://${TOKEN}@git.example/web.git
    develop: {watch: [{path: ., action: sync+exec, exec: {command: "reload ${TOKEN}"}}]}
    labels: {backup: "${LOKI_URL}", site: "${SITE}"}
    logging: {driver: loki, options: {loki-url: "${LOKI_URL}"}}
`,
	}, Options{})
	parseServices(t, project)
	if strings.Contains(project.Text, "hunter2") || !strings.Contains(project.Text, "shop.example") {
		t.Errorf("expected a value with the label site and without the password, got:\n%s", project.Text)
	}
}
