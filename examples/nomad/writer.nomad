variable "image" {
  description = "Any image that has busybox."
  default     = "busybox:1"
}

job "writer" {
  type        = "batch"
  datacenters = ["dc1"]

  group "main" {
    volume "notes" {
      type            = "csi"
      source          = "notes"
      access_mode     = "multi-node-multi-writer"
      attachment_mode = "file-system"
    }

    task "main" {
      driver = "docker"
      user   = "1000"

      config {
        image        = var.image
        command      = "busybox"
        args         = ["sh", "-c", "echo hello >/data/note"]
        network_mode = "none"
      }

      volume_mount {
        volume      = "notes"
        destination = "/data"
      }
    }
  }
}
