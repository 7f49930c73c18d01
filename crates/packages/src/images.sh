#!/bin/sh
# Images in a node's runtime. $1 is what to do, $2 the payload's folder, and $3 CRI-O's, or nothing
# for containerd. An archive comes on standard input.
set -eu
verb=$1 payload=$2 crio=$3
shift 3
PATH=$PATH:/opt/kubewright/tools
ours=kubewright.internal/
pinned=io.cri-containerd.pinned
storage=/var/lib/containers/kubewright
in_crio="containers-storage:[overlay@$storage+/run/containers/kubewright]"
packed=/var/lib/kubewright/packed-images

ctr() { "$payload/bin/ctr" --namespace k8s.io "$@"; }
skopeo() { "$crio/bin/skopeo" --insecure-policy --tmpdir /var/lib/kubewright "$@"; }

# Images' names, without those that are only a digest.
names() {
    if [ -z "$crio" ]; then
        listed=$(ctr images list --quiet "$@")
    else
        listed=$(grep -so '"names":\[[^]]*' "$storage/overlay-images/images.json" | cut -d '[' -f 2 | tr -d '"' | tr , '\n')
    fi
    echo "$listed" | grep -v -e '^sha256:' -e @ -e '^$' || true
}

# CRI-O has no labels, so there only our own repository's are known to be ours.
own_names() {
    names "labels.\"$pinned\"==pinned" | grep "^$ours" || true
    [ -n "$crio" ] || names labels.kubewright==installed | grep -v "^$ours" || true
}

remove() {
    if [ -z "$crio" ]; then
        # The runtime's other names for it would keep its layers.
        digest=$(ctr images list "name==$1" | tail -n 1 | tr -s ' ' | cut -d ' ' -f 3)
        for alias in $(ctr images list --quiet "target.digest==$digest"); do
            case $alias in "$1" | sha256:* | *@*) ctr images remove "$alias" >/dev/null ;; esac
        done
    else
        skopeo delete "$in_crio$1"
    fi
}

# For what cannot be read from a pipe.
keep_input() {
    mkdir -p /var/lib/kubewright
    archive=$(mktemp /var/lib/kubewright/.image.XXXXXX)
    trap 'rm -f "$archive"' EXIT
    cat >"$archive"
}

# $1 is an archive, and $2 the name of an image in it.
give_crio() {
    skopeo copy --quiet "docker-archive:$1:$2" "$in_crio$2" 2>/dev/null || skopeo copy --quiet "oci-archive:$1" "$in_crio$2"
}

case $verb-${crio:+crio} in
    install-image-)
        ctr images import -
        for name; do
            [ "$name" = "$1" ] || ctr images tag --force "$1" "$name"
            ctr images label "$name" "$pinned=pinned" kubewright=installed
        done
        ;;
    install-image-crio)
        keep_input
        for name; do skopeo copy --quiet "oci-archive:$archive" "$in_crio$name"; done
        ;;
    list-images-) names "labels.\"$pinned\"==pinned" ;;
    list-images-crio) names ;;
    prune-images-*)
        for name in $(own_names); do
            # One that is still in use goes next time.
            case " $* " in *" $name "*) ;; *) remove "$name" || true ;; esac
        done
        ;;
    list-blobs-) ctr content list --quiet ;;
    list-holdings-)
        ctr images list | tr -s ' ' | cut -d ' ' -f 1,3
        ctr content list --quiet
        ;;
    place-blob-)
        # $1 is its digest and $2 its size. containerd's API takes several times the work of a copy,
        # but asks for no byte of a blob that it finds in its folder already.
        keep_input
        [ "$(sha256sum <"$archive")" = "$1  -" ] || { echo "the layer sha256:$1 is damaged" >&2 && exit 1; }
        chmod 444 "$archive"
        sync "$archive"
        ln "$archive" "/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256/$1" 2>/dev/null || true
        ctr content ingest --expected-digest "sha256:$1" --expected-size "$2" "kubewright-$1-$$" <"$archive"
        ;;
    load-images-)
        said=$(ctr images import -)
        echo "$said" | sed -n 's/^unpacking \([^ ]*\).*/\1/p'
        ;;
    load-images-crio)
        keep_input
        if listed=$(skopeo list-tags "docker-archive:$archive" 2>/dev/null); then
            listed=$(echo "$listed" | sed -n 's/^ *"\([^" ]*:[^" ]*\)",*$/\1/p')
        else
            listed=$(tar -x -O -f "$archive" index.json)
            listed=$(echo "$listed" | grep -o '"io.containerd.image.name": *"[^"]*' | cut -d '"' -f 4)
        fi
        for name in $listed; do
            give_crio "$archive" "$name"
            echo "$name"
        done
        ;;
    pack-images-*)
        mkdir -p "$packed"
        all=$(names)
        for name in $(echo "$all" | grep -vxF -e "$(own_names)"); do
            file=$packed/$(echo "$name" | sha256sum | cut -c 1-16)
            rm -f "$file.name" "$file.tar"
            if [ -z "$crio" ]; then
                ctr images export --platform "linux/$(uname -m)" "$file.tar" "$name"
            else
                skopeo copy --quiet "$in_crio$name" "docker-archive:$file.tar:$name"
            fi >&2 || {
                rm -f "$file.tar"
                echo "$name"
                continue
            }
            echo "$name" >"$file.name"
        done
        # Only now, since CRI-O's storage removes an image with all its names.
        cat "$packed"/*.name 2>/dev/null | while read -r name; do remove "$name" >/dev/null 2>&1 </dev/null || true; done
        ;;
    unpack-images-*)
        for file in "$packed"/*.name; do
            [ -e "$file" ] || continue
            name=$(cat "$file")
            archive=${file%.name}.tar
            if if [ -z "$crio" ]; then ctr images import "$archive"; else give_crio "$archive" "$name"; fi >&2; then
                rm "$file" "$archive"
            else
                echo "$name (kept as $archive)"
            fi
        done
        rmdir "$packed" 2>/dev/null || true
        ;;
esac
