job "{{ name }}" {
  type        = "{{ "system" if role == "node" else "service" }}"
  datacenters = {{ datacenters }}
  {% if hasPools %}
  node_pool   = "all"
  {% endif %}
  priority    = 90
  {% for group in groups %}

  group "{{ group.architecture }}" {
    constraint {
      attribute = "${attr.cpu.arch}"
      value     = "{{ group.architecture }}"
    }
    restart {
      mode  = "delay"
      delay = "5s"
    }

    task "plugin" {
      driver = "docker"
      config {
        image = "{{ group.image }}"
        load  = "{{ group.archive }}"
        args = [
          "--node-id=${node.unique.id}",
          {% for argument in arguments %}
          {{ argument }},
          {% endfor %}
        ]
        privileged = true
        # A mount is tied to the network that it was made from, so that must outlast this task.
        network_mode = "host"
      }
      csi_plugin {
        id        = "{{ id }}"
        type      = "{{ role }}"
        mount_dir = "/csi"
      }
      resources {
        cpu    = 50
        memory = 128
      }
    }
  }
  {% endfor %}
}
