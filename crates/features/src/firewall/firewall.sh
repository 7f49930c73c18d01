#!/bin/sh
# Written by kubewright. Turns firewall.conf and firewall.members into rules that stand apart from
# the operator's own: a firewalld zone, two policies and an address set, or four iptables chains.
#
#   stage     write firewalld's files, before it is installed
#   apply     put firewall.conf into effect
#   keep      it was seen to work, so boots and roll-backs use it from now on
#   rollback  go back to what was last kept, or to no rules of ours
#   boot, members, undo
set -eu
conf=/etc/kubewright/firewall.conf
kept=/etc/kubewright/firewall.kept
verb=$1
case $verb in
    keep) cp "$conf" "$kept.new" && exec mv "$kept.new" "$kept" ;;
    rollback) if [ -e "$kept" ]; then conf=$kept verb=apply; else verb=undo; fi ;;
    boot | members) if [ -e "$kept" ]; then conf=$kept; else exit 0; fi ;;
esac
members=/etc/kubewright/firewall.members
started=/etc/kubewright/started-firewalld
policies=/etc/firewalld/policies
zone=/etc/firewalld/zones/kubewright.xml
address_set=/etc/firewalld/ipsets/kubewright-nodes.xml

setting() { sed -n "s/^$1 //p" "$conf"; }
subnet=$(setting subnet)
# The host's own iptables comes first, since its rules may be in the legacy tables.
if ! command -v iptables >/dev/null; then
    PATH=$PATH:$(setting programs)/bin
    XTABLES_LIBDIR=$(setting programs)/lib/xtables
    export XTABLES_LIBDIR
fi

inbound_policy() {
    echo '<policy priority="-10" target="CONTINUE"><ingress-zone name="ANY"/><egress-zone name="HOST"/>'
    setting open | while read -r to protocol first last; do
        port="<port protocol=\"$protocol\" port=\"$first-$last\"/>"
        case $to in
            all) echo "$port" ;;
            # Where the firewall was already on, who may reach SSH is the operator's decision.
            ssh) [ ! -e "$started" ] || echo "$port" ;;
            nodes) echo "<rule family=\"ipv4\"><source ipset=\"kubewright-nodes\"/>$port<accept/></rule>" ;;
            pods) echo "<rule family=\"ipv4\"><source address=\"$subnet\"/>$port<accept/></rule>" ;;
            */*) echo "<rule family=\"ipv4\"><source address=\"$to\"/>$port<accept/></rule>" ;;
        esac
    done
    setting protocol | sed 's|.*|<rule family="ipv4"><source ipset="kubewright-nodes"/><protocol value="&"/><accept/></rule>|'
    echo '</policy>'
}

forward_policy() {
    echo '<policy priority="-10" target="CONTINUE"><ingress-zone name="ANY"/><egress-zone name="ANY"/>'
    echo "<rule family=\"ipv4\"><source address=\"$subnet\"/><accept/></rule>"
    echo "<rule family=\"ipv4\"><source ipset=\"kubewright-nodes\"/><destination address=\"$subnet\"/><accept/></rule>"
    echo '</policy>'
}

write_address_set() {
    { echo '<ipset type="hash:ip">' && sed 's|.*|<entry>&</entry>|' "$members" && echo '</ipset>'; } >"$address_set"
}

stage_firewalld() {
    systemctl is-active --quiet firewalld || touch "$started"
    mkdir -p "$policies" "${address_set%/*}" "${zone%/*}"
    # Policies apply only between different zones, so pods need one of their own.
    echo "<zone><source address=\"$subnet\"/><forward/></zone>" >"$zone"
    inbound_policy >"$policies/kubewright-in.xml"
    forward_policy >"$policies/kubewright-pods.xml"
    write_address_set
}

# A change of members needs no reload, which would drop the operator's temporary rules.
update_members() {
    write_address_set
    systemctl is-active --quiet firewalld || return 0
    for entry in $(firewall-cmd --ipset=kubewright-nodes --get-entries); do
        grep -qxF "$entry" "$members" || firewall-cmd --quiet --ipset=kubewright-nodes --remove-entry="$entry"
    done
    firewall-cmd --quiet --ipset=kubewright-nodes --add-entries-from-file="$members"
}

apply_firewalld() {
    stage_firewalld
    start='systemctl enable --quiet --now firewalld'
    ! systemctl is-active --quiet firewalld || start='firewall-cmd --quiet --reload'
    # The second also fails on a firewalld that is too old to know policies.
    if ! $start || ! firewall-cmd --info-policy=kubewright-in >/dev/null; then
        journalctl --unit firewalld --lines 6 --output cat --no-pager >&2
        exit 1
    fi
}

undo_firewalld() {
    [ -e "$address_set" ] || return 0
    rm -f "$policies"/kubewright-in.xml* "$policies"/kubewright-pods.xml* "$zone"* "$address_set"*
    if [ -e "$started" ]; then
        ! systemctl cat firewalld.service >/dev/null 2>&1 || systemctl disable --quiet --now firewalld
        rm "$started"
    elif systemctl is-active --quiet firewalld; then
        firewall-cmd --quiet --reload
    fi
}

# Ours open before the operator's rules, and close only what those leave undecided. $1 is 4 or 6.
chains() {
    printf '%s\n' '*filter' ':KUBEWRIGHT-OPEN -' ':KUBEWRIGHT-CLOSE -' ':KUBEWRIGHT-PODS -' ':KUBEWRIGHT-STRANGERS -'
    setting open | while read -r to protocol first last; do
        # A newer iptables stores `--dport A:B` in a form that makes an older one, such as Calico's, refuse the whole table.
        ports="-m multiport --dports $first:$last"
        [ "$first" != "$last" ] || ports="--dport $first"
        rule="-A KUBEWRIGHT-OPEN -p $protocol $ports -j ACCEPT"
        case $1-$to in
            ?-all) echo "$rule" ;;
            # Left to the chain's own policy, as it was before we came.
            ?-ssh) echo "-A KUBEWRIGHT-CLOSE -p tcp --dport $first -j RETURN" ;;
            4-nodes) sed "s|^|$rule -s |" "$members" ;;
            4-pods) echo "$rule -s $subnet" ;;
            4-*/*) echo "$rule -s $to" ;;
        esac
    done
    echo '-A KUBEWRIGHT-CLOSE -i lo -j ACCEPT'
    echo '-A KUBEWRIGHT-CLOSE -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT'
    if [ "$1" = 4 ]; then
        for protocol in $(setting protocol); do sed "s|^|-A KUBEWRIGHT-OPEN -p $protocol -j ACCEPT -s |" "$members"; done
        printf '%s\n' '-A KUBEWRIGHT-CLOSE -p 1 -j ACCEPT' '-A KUBEWRIGHT-CLOSE -p udp --dport 68 -j ACCEPT'
        echo "-A KUBEWRIGHT-PODS -s $subnet -j ACCEPT"
        # Any machine on the link can route the pods' subnet here. It gets in only as an answer, or through a Service or a host port.
        echo "-A KUBEWRIGHT-PODS -d $subnet -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT"
        sed "s|^|-A KUBEWRIGHT-PODS -d $subnet -j ACCEPT -s |" "$members"
        echo "-A KUBEWRIGHT-STRANGERS -d $subnet -j REJECT"
    else
        printf '%s\n' '-A KUBEWRIGHT-CLOSE -p 58 -j ACCEPT' '-A KUBEWRIGHT-CLOSE -p udp --dport 546 -j ACCEPT'
    fi
    printf '%s\n' '-A KUBEWRIGHT-CLOSE -j REJECT' COMMIT
}

apply_iptables() {
    for family in 4 6; do
        program=iptables
        if [ "$family" = 6 ]; then
            [ -e /proc/net/if_inet6 ] || continue
            program=ip6tables
        fi
        chains "$family" | "$program-restore" --wait --noflush
        for jump in -I:INPUT:OPEN -A:INPUT:CLOSE -I:FORWARD:PODS -A:FORWARD:STRANGERS; do
            hook=${jump#*:}
            set -- "${hook%:*}" -j "KUBEWRIGHT-${jump##*:}"
            "$program" --wait -C "$@" 2>/dev/null || "$program" --wait "${jump%%:*}" "$@"
        done
    done
}

undo_iptables() {
    for program in iptables ip6tables; do
        for jump in INPUT:CLOSE INPUT:OPEN FORWARD:STRANGERS FORWARD:PODS; do
            chain=KUBEWRIGHT-${jump#*:}
            "$program" --wait -S "$chain" >/dev/null 2>&1 || continue
            while "$program" --wait -D "${jump%:*}" -j "$chain" 2>/dev/null; do :; done
            "$program" --wait -F "$chain"
            "$program" --wait -X "$chain"
        done
    done
}

case $verb-$(setting kind) in
    stage-Firewalld) stage_firewalld ;;
    members-Firewalld) update_members ;;
    members-Iptables) apply_iptables ;;
    apply-Firewalld)
        undo_iptables
        apply_firewalld
        ;;
    apply-Iptables | boot-Iptables)
        undo_firewalld
        apply_iptables
        ;;
    apply-None | undo-*)
        undo_iptables
        undo_firewalld
        ;;
esac
