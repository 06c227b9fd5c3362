# One VM whose pod is managed by Terraform. Edit web.yaml and run `terraform apply`, which fails if the VM rolls the update
# back. The berth program must be on PATH. To reach port 80 from outside, the network also needs a firewall rule.

terraform {
  required_providers {
    google = { source = "hashicorp/google" }
  }
}

variable "project" {
  type = string
}

variable "zone" {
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
  account_id = "berth-web"
}

resource "google_storage_bucket_iam_member" "package" {
  bucket = split("/", var.package)[2]
  role   = "roles/storage.objectViewer"
  member = google_service_account.web.member
}

module "berth" {
  source      = "../../../terraform/berth"
  package_url = var.package
  manifests   = { web = file("${path.module}/web.yaml") }
  wait_for    = { project = var.project, zone = var.zone, instances = [google_compute_instance.web.name] }
}

resource "google_compute_instance" "web" {
  name         = "web-1"
  zone         = var.zone
  machine_type = "e2-small"
  labels       = { role = "web" }

  metadata = module.berth.metadata

  lifecycle {
    # "berth rollout --restart", "berth retry" and "berth rollback" write these keys.
    ignore_changes = [metadata["berth-restart-web"], metadata["berth-retry-web"], metadata["berth-rollback-web"]]
  }

  boot_disk {
    initialize_params {
      image = var.image
    }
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
}
