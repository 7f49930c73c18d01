#!/bin/sh
# Removes the payloads that nothing uses. The arguments are the folders of the current one. A pod that
# has outlasted an upgrade still needs the programs that started it.
set -eu
# When containerd restarts, it loses each container whose shim's program is gone.
tasks=/run/containerd/io.containerd.runtime.v2.task
for folder in /opt/kubewright/*; do
    case " $* " in *" $folder "*) continue ;; esac
    # What is part of a local node's image takes no room of its own.
    [ -L "$folder" ] || [ ! -e /var/lib/kubewright/uuid ] || continue
    if ! grep -qsF -- "/${folder##*/}/" /proc/[0-9]*/maps /opt/cni/bin/* /etc/systemd/system/*.service \
        "$tasks"/*/*/runtime "$tasks"/*/*/shim-binary-path; then
        rm -f -- "$folder/installed"
        rm -rf -- "$(readlink -f "$folder")" "$folder"
    fi
done
