//! Turns `firewall.conf` and `firewall.members` into rules that stand apart from the operator's own: a firewalld zone,
//! two policies and an address set, or four iptables chains.
//!
//! It is a command and no request, because the host runs it too: at boot, and to undo a change that cut kubewright off.

use std::process::Command;

use anyhow::{Result, anyhow};

use super::sys::{Run, cmd, exists, fs, has_program, is_active, journal, list, remove_file, tool};

const CONF: &str = "/etc/kubewright/firewall.conf";
const KEPT: &str = "/etc/kubewright/firewall.kept";
const MEMBERS: &str = "/etc/kubewright/firewall.members";
/// It is there if firewalld was off before kubewright came.
const STARTED: &str = "/etc/kubewright/started-firewalld";
const ADDRESS_SET: &str = "/etc/firewalld/ipsets/kubewright-nodes.xml";
const FROM_NODES: &str = r#"<source ipset="kubewright-nodes"/>"#;

/// Each chain, where it is jumped to from, and whether before or after the operator's rules.
const JUMPS: [(&str, &str, &str); 4] = [
    ("KUBEWRIGHT-OPEN", "INPUT", "-I"),
    ("KUBEWRIGHT-CLOSE", "INPUT", "-A"),
    ("KUBEWRIGHT-PODS", "FORWARD", "-I"),
    ("KUBEWRIGHT-STRANGERS", "FORWARD", "-A"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Action {
    /// Write firewalld's files, before it is installed.
    Stage,
    /// Put firewall.conf into effect.
    Apply,
    /// It was seen to work, so boots and roll-backs use it from now on.
    Keep,
    /// Go back to what was last kept, or to no rules of kubewright's.
    Rollback,
    Boot,
    /// Follow a change of firewall.members.
    Members,
    Undo,
}

pub fn run(action: Action) -> Result<()> {
    let (action, conf) = match action {
        Action::Keep => return Ok(crate::files::replace(KEPT.as_ref(), &fs::read(CONF)?, None)?),
        Action::Rollback if exists(KEPT) => (Action::Apply, KEPT),
        Action::Rollback => (Action::Undo, CONF),
        Action::Boot | Action::Members if exists(KEPT) => (action, KEPT),
        Action::Boot | Action::Members => return Ok(()),
        _ => (action, CONF),
    };
    let members = if action == Action::Undo { String::new() } else { fs::read_to_string(MEMBERS)? };
    let rules = Rules { conf: fs::read_to_string(conf)?, members };
    match (action, rules.setting("kind")) {
        (Action::Stage, "Firewalld") => rules.stage_firewalld(),
        (Action::Members, "Firewalld") => rules.update_members(),
        (Action::Members, "Iptables" | "Ufw") => rules.apply_iptables(),
        (Action::Apply, "Firewalld") => rules.undo_iptables().and_then(|()| rules.apply_firewalld()),
        (Action::Apply | Action::Boot, "Iptables" | "Ufw") => undo_firewalld().and_then(|()| rules.apply_iptables()),
        (Action::Apply, "None") | (Action::Undo, _) => rules.undo_iptables().and_then(|()| undo_firewalld()),
        _ => Ok(()),
    }
}

struct Rules {
    conf: String,
    members: String,
}

pub(super) fn policy(egress_zone: &str, rules: impl IntoIterator<Item = String>) -> String {
    let zones = format!(r#"<ingress-zone name="ANY"/><egress-zone name="{egress_zone}"/>"#);
    let rules: String = rules.into_iter().map(|rule| rule + "\n").collect();
    format!("<policy priority=\"-10\" target=\"CONTINUE\">{zones}\n{rules}</policy>\n")
}

pub(super) fn accept(what: &str) -> String {
    format!(r#"<rule family="ipv4">{what}<accept/></rule>"#)
}

impl Rules {
    fn settings(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.conf.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
    }

    fn setting(&self, key: &'static str) -> &str {
        self.settings(key).next().unwrap_or_default()
    }

    /// To whom, the protocol, and the first and last port. Pods are named by their CIDR.
    fn openings(&self) -> impl Iterator<Item = [&str; 4]> {
        let words = self
            .settings("open")
            .map(|line| line.split(' ').map(|word| if word == "pods" { self.setting("subnet") } else { word }));
        words.filter_map(|words| words.collect::<Vec<_>>().try_into().ok())
    }

    fn inbound_policy(&self, opens_ssh: bool) -> String {
        let ports = self.openings().filter_map(|[to, protocol, first, last]| {
            let port = format!(r#"<port protocol="{protocol}" port="{first}-{last}"/>"#);
            match to {
                "all" => Some(port),
                "ssh" => opens_ssh.then_some(port),
                "nodes" => Some(accept(&format!("{FROM_NODES}{port}"))),
                cidr => Some(accept(&format!(r#"<source address="{cidr}"/>{port}"#))),
            }
        });
        let protocols =
            self.settings("protocol").map(|number| accept(&format!(r#"{FROM_NODES}<protocol value="{number}"/>"#)));
        policy("HOST", ports.chain(protocols))
    }

    fn write_address_set(&self) -> Result<()> {
        let entries: String = self.members.lines().map(|address| format!("<entry>{address}</entry>\n")).collect();
        Ok(fs::write(ADDRESS_SET, format!("<ipset type=\"hash:ip\">\n{entries}</ipset>\n"))?)
    }

    fn stage_firewalld(&self) -> Result<()> {
        if !is_active("firewalld") {
            fs::write(STARTED, "")?;
        }
        ["policies", "ipsets", "zones"]
            .iter()
            .try_for_each(|name| fs::create_dir_all(format!("/etc/firewalld/{name}")))?;
        let [from_pods, to_pods] =
            ["source", "destination"].map(|end| format!(r#"<{end} address="{}"/>"#, self.setting("subnet")));
        // Policies apply only between different zones, so pods need one of their own.
        fs::write("/etc/firewalld/zones/kubewright.xml", format!("<zone>{from_pods}<forward/></zone>\n"))?;
        // Where the firewall was already on, who may reach SSH is the operator's decision.
        fs::write("/etc/firewalld/policies/kubewright-in.xml", self.inbound_policy(exists(STARTED)))?;
        let forward = [accept(&from_pods), accept(&format!("{FROM_NODES}{to_pods}"))];
        fs::write("/etc/firewalld/policies/kubewright-pods.xml", policy("ANY", forward))?;
        self.write_address_set()
    }

    /// A change of members needs no reload, which would drop the operator's temporary rules.
    fn update_members(&self) -> Result<()> {
        self.write_address_set()?;
        if is_active("firewalld") {
            let change = |how: String| cmd!("firewall-cmd", "--quiet", "--ipset=kubewright-nodes", how).run();
            let entries = cmd!("firewall-cmd", "--ipset=kubewright-nodes", "--get-entries").printed();
            for gone in entries.split_whitespace().filter(|entry| self.members.lines().all(|own| own != *entry)) {
                change(format!("--remove-entry={gone}"))?;
            }
            change(format!("--add-entries-from-file={MEMBERS}"))?;
        }
        Ok(())
    }

    fn apply_firewalld(&self) -> Result<()> {
        self.stage_firewalld()?;
        let started = match is_active("firewalld") {
            true => cmd!("firewall-cmd", "--quiet", "--reload").run(),
            false => cmd!("systemctl", "enable", "--quiet", "--now", "firewalld").run(),
        };
        // This also fails on a firewalld that is too old to know policies.
        let checked = started.and_then(|_| cmd!("firewall-cmd", "--info-policy=kubewright-in").run());
        checked.map(drop).map_err(|error| anyhow!("{error:#}\n{}", journal("firewalld", 6)))
    }

    /// These open before the operator's rules, and close only what those leave undecided. ufw closes by its own
    /// policy, and leaves other chains alone when it reloads.
    fn chains(&self, is_ipv4: bool) -> String {
        let (mut rules, pods) = (Vec::new(), self.setting("subnet"));
        let from_members = |rule: String| self.members.lines().map(move |address| format!("{rule} -s {address}"));
        for [to, protocol, first, last] in self.openings() {
            // A newer iptables stores `--dport A:B` in a form that makes an older one, such as Calico's, refuse the whole table.
            let ports = if first == last {
                format!("--dport {first}")
            } else {
                format!("-m multiport --dports {first}:{last}")
            };
            let rule = format!("OPEN -p {protocol} {ports} -j ACCEPT");
            match to {
                "all" => rules.push(rule),
                // Left to the chain's own policy, as it was before.
                "ssh" => rules.push(format!("CLOSE -p tcp --dport {first} -j RETURN")),
                _ if !is_ipv4 => {}
                "nodes" => rules.extend(from_members(rule)),
                cidr => rules.push(format!("{rule} -s {cidr}")),
            }
        }
        rules.push("CLOSE -i lo -j ACCEPT".to_owned());
        rules.push("CLOSE -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT".to_owned());
        let (icmp, dhcp) = if is_ipv4 { (1, 68) } else { (58, 546) };
        rules.extend([format!("CLOSE -p {icmp} -j ACCEPT"), format!("CLOSE -p udp --dport {dhcp} -j ACCEPT")]);
        rules.push("CLOSE -j REJECT".to_owned());
        if is_ipv4 {
            rules.extend(
                self.settings("protocol").flat_map(|number| from_members(format!("OPEN -p {number} -j ACCEPT"))),
            );
            rules.push(format!("PODS -s {pods} -j ACCEPT"));
            // Any machine on the link can route the pod CIDR here. It gets in only as an answer, or through a Service or a host port.
            rules.push(format!("PODS -d {pods} -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT"));
            rules.extend(from_members(format!("PODS -d {pods} -j ACCEPT")));
            rules.push(format!("STRANGERS -d {pods} -j REJECT"));
        }
        if self.setting("kind") == "Ufw" {
            rules.retain(|rule| !rule.starts_with("CLOSE"));
        }
        let chains = JUMPS.map(|(chain, ..)| format!(":{chain} -\n")).concat();
        let rules: String = rules.iter().map(|rule| format!("-A KUBEWRIGHT-{rule}\n")).collect();
        format!("*filter\n{chains}{rules}COMMIT\n")
    }

    /// The host's own comes first, since its rules may be in the legacy tables.
    fn iptables(&self, name: &str) -> Command {
        let mut command =
            if has_program("iptables") { Command::new(name) } else { tool(self.setting("programs").as_ref(), name) };
        command.arg("--wait");
        command
    }

    fn apply_iptables(&self) -> Result<()> {
        for name in ["iptables"].into_iter().chain(exists("/proc/net/if_inet6").then_some("ip6tables")) {
            self.iptables(&format!("{name}-restore"))
                .arg("--noflush")
                .feed(self.chains(name == "iptables").as_bytes())?;
            for (chain, hook, place) in JUMPS {
                if !self.iptables(name).args(["-C", hook, "-j", chain]).succeeds() {
                    self.iptables(name).args([place, hook, "-j", chain]).run()?;
                }
            }
        }
        Ok(())
    }

    fn undo_iptables(&self) -> Result<()> {
        for name in ["iptables", "ip6tables"] {
            // What closes goes before what opens.
            for (chain, hook, _) in
                JUMPS.into_iter().rev().filter(|own| self.iptables(name).args(["-S", own.0]).succeeds())
            {
                while self.iptables(name).args(["-D", hook, "-j", chain]).succeeds() {}
                self.iptables(name).args(["-F", chain]).run()?;
                self.iptables(name).args(["-X", chain]).run()?;
            }
        }
        Ok(())
    }
}

fn undo_firewalld() -> Result<()> {
    if !exists(ADDRESS_SET) {
        return Ok(());
    }
    // With the copies that firewalld keeps of them.
    for (kind, name) in [("policies", "-in"), ("policies", "-pods"), ("zones", ""), ("ipsets", "-nodes")] {
        list(format!("/etc/firewalld/{kind}"), &format!("kubewright{name}.xml*")).iter().try_for_each(remove_file)?;
    }
    if exists(STARTED) {
        if cmd!("systemctl", "cat", "firewalld.service").succeeds() {
            cmd!("systemctl", "disable", "--quiet", "--now", "firewalld").run()?;
        }
        remove_file(STARTED)?;
    } else if is_active("firewalld") {
        cmd!("firewall-cmd", "--quiet", "--reload").run()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules() -> Rules {
        let conf = "kind Iptables\nsubnet 10.244.0.0/16\nprograms /opt/kubewright/v1\nopen ssh tcp 22 22\n\
            open all udp 30000 32767\nopen nodes tcp 10250 10250\nopen pods tcp 53 53\nopen 192.0.2.0/24 tcp 2049 2049\nprotocol 4\n";
        Rules { conf: conf.to_owned(), members: "192.0.2.1\n192.0.2.2\n".to_owned() }
    }

    #[test]
    fn each_port_opens_to_whom_it_names() {
        insta::assert_snapshot!([rules().chains(true), rules().chains(false), rules().inbound_policy(true)].join("\n"));
    }

    #[test]
    fn under_ufw_the_same_ports_open_and_none_closes() {
        let ufw = Rules { conf: rules().conf.replace("Iptables", "Ufw"), ..rules() };
        let kept = rules()
            .chains(true)
            .lines()
            .filter(|line| !line.starts_with("-A KUBEWRIGHT-CLOSE"))
            .map(|line| format!("{line}\n"))
            .collect::<String>();
        assert_eq!(ufw.chains(true), kept);
    }

    #[test]
    fn a_firewalld_that_was_already_on_keeps_its_own_rule_for_ssh() {
        let ssh = "<port protocol=\"tcp\" port=\"22-22\"/>\n";
        assert_eq!(rules().inbound_policy(false), rules().inbound_policy(true).replace(ssh, ""));
        assert!(rules().inbound_policy(true).contains(ssh));
    }
}
