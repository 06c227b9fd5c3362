# A managed instance group. Terraform manages the VMs, and the berth command manages the pod:
#
#   terraform apply
#   berth rollout ../vm/web.yaml --group web --project PROJECT --region REGION --max-unavailable 25%

terraform {
  required_providers {
    google = { source = "hashicorp/google" }
  }
}

variable "project" {
  type = string
}

variable "region" {
  type = string
}

variable "image" {
  type    = string
  default = "debian-cloud/debian-12"
}

variable "package" {
  type        = string
  description = "The value of berth-package that `berth bootstrap --bucket BUCKET` prints"
}

provider "google" {
  project = var.project
}

resource "google_service_account" "web" {
  account_id = "berth-web-group"
}

resource "google_storage_bucket_iam_member" "package" {
  bucket = split("/", var.package)[2]
  role   = "roles/storage.objectViewer"
  member = google_service_account.web.member
}

# Do not add a pod here: a template is immutable, so "berth delete" could not remove its key.
module "berth" {
  source      = "../../../terraform/berth"
  package_url = var.package
}

resource "google_compute_instance_template" "web" {
  name_prefix  = "web-"
  machine_type = "e2-small"
  labels       = { role = "web" }

  metadata = module.berth.metadata

  disk {
    source_image = var.image
  }

  network_interface {
    network = "default"
    access_config {}
  }

  service_account {
    email  = google_service_account.web.email
    scopes = ["cloud-platform"]
  }

  depends_on = [google_storage_bucket_iam_member.package]

  lifecycle {
    create_before_destroy = true
  }
}

resource "google_compute_region_instance_group_manager" "web" {
  name               = "web"
  base_instance_name = "web"
  region             = var.region
  target_size        = 3

  version {
    instance_template = google_compute_instance_template.web.self_link
  }

  # The group's updater cannot read the result of a pod update, so it must not update VMs proactively.
  update_policy {
    type                  = "OPPORTUNISTIC"
    minimal_action        = "REFRESH"
    max_unavailable_fixed = 3
  }

  # A repaired VM receives the current manifest instead of the one that it was created with.
  instance_lifecycle_policy {
    force_update_on_repair = "YES"
  }

  lifecycle {
    # "berth rollout" stores the manifest here, for the VMs that the group creates later.
    ignore_changes = [all_instances_config]
  }
}
