variable "package_url" {
  description = "The value of berth-package that `berth bootstrap` prints. If it is null, the VM's image must contain Berth."
  type        = string
  default     = null

  validation {
    condition     = var.package_url == null || can(regex("^(gs|https)://[^/]+/.", var.package_url))
    error_message = "package_url must be the gs:// or https:// URL of an object."
  }
}

variable "startup_script" {
  description = "Your own startup script, which runs after Berth's installer at every boot."
  type        = string
  default     = ""
  nullable    = false
}

variable "windows" {
  description = "Whether the VM runs Windows."
  type        = bool
  default     = false
  nullable    = false
}

variable "manifests" {
  description = "The text of each pod's manifest, by pod name."
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = alltrue([for name in keys(var.manifests) : can(regex("^[A-Za-z0-9_-]{1,117}$", name))])
    error_message = "A pod name must have 1 to 117 letters, digits, '-' or '_'."
  }
}

variable "applications" {
  description = "The value of each application, by name: a self-contained Compose file, the output of `berth apply --output`, or Kubernetes documents."
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = alltrue([for name in keys(var.applications) : can(regex("^[A-Za-z0-9_-]{1,115}$", name))])
    error_message = "An application's name must have 1 to 115 letters, digits, '-' or '_'."
  }
}

variable "image" {
  description = "The image of a pod with one container, which name, command, args, env, ports and readiness_path describe."
  type        = string
  default     = null

  validation {
    condition     = var.image != ""
    error_message = "image must not be empty."
  }
}

variable "name" {
  description = "The name of the pod that runs image, and of its container."
  type        = string
  default     = "app"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$", var.name))
    error_message = "name must have 1 to 63 lower-case letters, digits or '-', and begin and end with a letter or a digit."
  }
}

variable "command" {
  description = "Replaces the image's entrypoint and its default arguments."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "args" {
  description = "Replaces the image's default arguments."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "env" {
  description = "Environment variables. Every process on the VM can read them in metadata, so do not put a secret here."
  type        = map(string)
  default     = {}
  nullable    = false
}

variable "ports" {
  description = "The ports to publish, each as HOST:CONTAINER or HOST:CONTAINER/udp."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for port in var.ports : can(regex("^[1-9][0-9]*:[1-9][0-9]*(/tcp|/udp)?$", port))])
    error_message = "Each port must have the form HOST:CONTAINER or HOST:CONTAINER/udp, such as 80:8080."
  }
}

variable "readiness_path" {
  description = "An HTTP path on the first of ports. The pod is ready while a GET of it succeeds."
  type        = string
  default     = null
}

variable "wait_for" {
  description = "The VMs for whose result an apply waits. Refer to their resources, so that the wait follows the change of their metadata."
  type = object({
    project   = optional(string)
    zone      = optional(string)
    region    = optional(string)
    instances = optional(list(string), [])
    group     = optional(string)
    # A duration such as "5m". By default berth computes it from the manifests.
    timeout = optional(string)
    # The path of the berth program on the machine that runs Terraform.
    program = optional(string, "berth")
  })
  default = null

  validation {
    condition     = var.wait_for == null ? true : (length(var.wait_for.instances) > 0) != (var.wait_for.group != null)
    error_message = "wait_for needs either instances or group."
  }
}
