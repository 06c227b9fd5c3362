# Builds the metadata with which a VM installs Berth and runs pods. It needs no provider. See docs/guides/fleets.md.

terraform {
  required_version = ">= 1.11"
}

locals {
  ports = [for port in var.ports : regex("^(?P<host>[0-9]+):(?P<container>[0-9]+)/?(?P<protocol>.*)$", port)]

  # A manifest expands $(NAME), and reads $$ as $. The module's inputs are literal.
  container = merge(
    {
      name  = var.name
      image = var.image
    },
    { for field, words in { command = var.command, args = var.args } : field => [for word in words : replace(word, "$", "$$")] if length(words) > 0 },
    length(var.env) == 0 ? {} : { env = [for name, value in var.env : { name = name, value = replace(value, "$", "$$") }] },
    length(var.ports) == 0 ? {} : {
      ports = [for port in local.ports : {
        hostPort      = tonumber(port.host)
        containerPort = tonumber(port.container)
        protocol      = upper(coalesce(port.protocol, "tcp"))
      }]
    },
    var.readiness_path == null ? {} : {
      readinessProbe = { httpGet = { path = var.readiness_path, port = try(tonumber(local.ports[0].container), null) } }
    },
  )

  # JSON is also YAML. Unlike that of yamlencode, its formatting does not change between versions.
  image_manifests = var.image == null ? {} : {
    (var.name) = jsonencode({ apiVersion = "v1", kind = "Pod", metadata = { name = var.name }, spec = { containers = [local.container] } })
  }
  pod_metadata = merge(
    { for name, text in merge(var.manifests, local.image_manifests) : "berth-pod-${name}" => text },
    { for name, text in var.applications : "berth-app-${name}" => text },
  )

  script_key     = var.windows ? "windows-startup-script-ps1" : "startup-script"
  installer_path = "${path.module}/../../packaging/${var.windows ? "windows/startup-script.ps1" : "linux/startup-script.sh"}"

  metadata = merge(
    { enable-guest-attributes = "TRUE" },
    var.startup_script == "" ? {} : { (local.script_key) = var.startup_script },
    var.package_url == null ? {} : {
      berth-package      = var.package_url
      (local.script_key) = "${file(local.installer_path)}${var.startup_script}"
    },
    local.pod_metadata,
  )
}

# A failed wait taints this resource, so the next apply waits again.
resource "terraform_data" "wait" {
  count            = var.wait_for == null ? 0 : 1
  triggers_replace = [{ for key, text in local.pod_metadata : key => sha256(text) }, var.wait_for]

  # The arguments pass through no shell.
  provisioner "local-exec" {
    interpreter = concat(
      [var.wait_for.program, "status"],
      [for name in var.wait_for.instances : "--instance=${name}"],
      [for flag in ["group", "project", "zone", "region", "timeout"] : "--${flag}=${var.wait_for[flag]}" if var.wait_for[flag] != null],
    )
    command = "--wait"
  }
}
