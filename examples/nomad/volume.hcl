type      = "csi"
plugin_id = "nfs"
id        = "notes"
name      = "notes"

capability {
  access_mode     = "multi-node-multi-writer"
  attachment_mode = "file-system"
}
