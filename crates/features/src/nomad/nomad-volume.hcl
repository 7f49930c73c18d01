type      = "csi"
plugin_id = "{{ id }}"
id        = "data"
name      = "data"

capability {
  access_mode     = "multi-node-multi-writer"
  attachment_mode = "file-system"
}

# Without these, any user may write to it.
# parameters {
#   uid  = "1000"
#   gid  = "1000"
#   mode = "770"
# }
