output "metadata" {
  description = "The metadata of a google_compute_instance or a google_compute_instance_template."
  value       = local.metadata

  precondition {
    condition     = var.image != null || length(var.command) + length(var.args) + length(var.env) + length(var.ports) == 0
    error_message = "command, args, env and ports need image."
  }

  precondition {
    condition     = var.readiness_path == null || length(var.ports) > 0
    error_message = "readiness_path needs ports."
  }

  precondition {
    condition     = var.image == null || !contains(keys(var.manifests), var.name)
    error_message = "manifests and image both declare the pod ${var.name}; change name."
  }
}
