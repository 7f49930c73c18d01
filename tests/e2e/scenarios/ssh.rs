//! OpenSSH's configuration, hosts' keys, and logins that print.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::lab::hosts::{self, Host};
use crate::lab::{Cluster, Run, User, eventually, is_sealed, program, scratch, tool};
use crate::{mentions, same};

const NOBODY: u32 = 65534;

/// The first host is the control plane.
fn cluster_file(ssh: &str, hosts: &[impl AsRef<str>]) -> String {
    let role = |index| if index == 0 { "control-plane" } else { "worker" };
    let nodes =
        hosts.iter().enumerate().map(|(index, host)| format!("- {{role: {}, host: {}}}\n", role(index), host.as_ref()));
    format!("apiVersion: kubewright/v1\nkind: Cluster\nssh: {{{ssh}}}\nnodes:\n{}", nodes.collect::<String>())
}

fn write_script(user: &User, name: &str, body: &str) -> Result<()> {
    user.write(name, format!("#!/bin/sh\n{body}\n"))?;
    Ok(std::fs::set_permissions(user.path(name), PermissionsExt::from_mode(0o755))?)
}

/// ssh refuses a file that others may write to.
fn write_config(user: &User, name: &str, text: &str) -> Result<()> {
    let name = format!(".ssh/{name}");
    user.write(&name, text)?;
    Ok(std::fs::set_permissions(user.path(&name), PermissionsExt::from_mode(0o644))?)
}

/// Every host is behind a `ProxyCommand` that only says where it was to go, so nothing is ever connected to.
pub fn config() -> Result<()> {
    let mut user = User::new()?;
    write_script(&user, "tell", r#"echo "would reach <$*>" >&2"#)?;
    // Root is ssh's own default for root, so someone else must show that it is kubewright's default for everyone.
    let is_root = rustix::process::geteuid().is_root();
    if is_sealed() {
        tool("chmod o+x").arg(scratch()).ok()?;
    }
    std::fs::copy(program(), user.path("kubewright"))?;
    user.use_program(user.path("kubewright"));
    let local_user =
        tool(&format!("id -nu {}", if is_root { NOBODY } else { rustix::process::geteuid().as_raw() })).ok()?;
    let local_user = local_user.trim();
    let run = |command: &mut Command| {
        if is_root {
            tool(&format!("chown -R {NOBODY}")).arg(user.home()).ok()?;
            command.uid(NOBODY).gid(NOBODY).env("TMPDIR", user.home()).env("KUBEWRIGHT_CACHE", user.path("cache"));
        }
        command.says(1)
    };
    let import = |arguments: &str| run(&mut user.kubewright(&format!("import cluster {arguments}")));

    write_config(&user, "config", "Include conf.d/*\nHost *\n  ProxyCommand ./tell %r@%h:%p\n")?;
    let included = format!(
        "Host db\n  HostName %h.invalid\n  AddKeysToAgent confirm\n  ConnectTimeout 10s\n\
         Match host other\n  HostName wrong.invalid\n  User wrong\n\
         Match originalhost web* user root\n  Port 2200\n\
         Host mine\n  User {local_user}\n\
         Host far\n  ProxyJump near\n\
         Host near\n  ProxyJump ops@gate:2222\n"
    );
    write_config(&user, "conf.d/a", &included)?;
    for (arguments, reached) in [
        ("db", "root@db.invalid:22"),
        ("db --user admin --port 2022", "admin@db.invalid:2022"),
        ("other", "wrong@wrong.invalid:22"),
        ("web1", "root@web1:2200"),
        ("web1 --user admin", "admin@web1:22"),
        ("mine", &format!("{local_user}@mine:22")),
        ("far", "ops@gate:2222"),
        ("far --jump own", &format!("{local_user}@own:22")),
    ] {
        mentions!(import(arguments)?, &format!("would reach <{reached}>"));
    }
    for jump in ["-oProxyCommand=./tell", "-lx@gate", "a;./tell", "$(./tell)@gate", "`./tell`"] {
        mentions!(import(&format!("db --jump={jump}"))?, "cannot be the name of a");
    }

    // Hosts that the files cannot tell apart share their runs of ssh, and each still gets its own settings.
    let real = tool("sh -c").arg("command -v ssh").ok()?;
    write_script(&user, "bin/ssh", &format!(r#"echo >>runs; exec {} "$@""#, real.trim()))?;
    let hosts = Vec::from_iter((0..30).flat_map(|number| [format!("web{number}"), format!("app{number}")]));
    user.write("c.yaml", cluster_file("", &hosts))?;
    let said = run(user.kubewright("create cluster -f c.yaml --dry-run").env("PATH", user.path("bin")))?;
    for host in &hosts {
        mentions!(said, &format!("<root@{host}:{}>", if host.starts_with("web") { 2200 } else { 22 }));
    }
    let runs = user.read("runs")?.len();
    ensure!(runs < 10, "ssh ran {runs} times for two kinds of host");

    // A user that is named only in ssh's second pass, and a jump host for every host, itself included.
    write_config(&user, "conf.d/a", &format!("Match final host late\n  User {local_user}\n"))?;
    mentions!(import("late")?, &format!("<{local_user}@late:22>"));
    mentions!(import("early")?, "<root@early:22>");
    write_config(&user, "conf.d/a", "Host *\n  ProxyJump 127.0.0.1:1\nHost 127.0.0.1\n  Port 1\n")?;
    mentions!(import("db")?, "at the jump host 127.0.0.1, Connection refused");

    write_config(&user, "conf.d/a", "NoSuchSetting yes\n")?;
    mentions!(import("db")?, "conf.d/a: line 1: Bad configuration option", "ssh -G db");

    // Without ssh, a configuration is never passed over, and none is needed.
    let without_ssh = || run(user.kubewright("import cluster 127.0.0.1 --port 1").env("PATH", "/nonexistent"));
    mentions!(without_ssh()?, "install OpenSSH's client");
    std::fs::remove_file(user.path(".ssh/config"))?;
    mentions!(without_ssh()?, "cannot reach 127.0.0.1: Connection refused");
    Ok(())
}

fn restart_sshd(host: &Host, settings: &str) -> Result<()> {
    let restart = "cat >/etc/ssh/sshd_config.d/a.conf; systemctl reset-failed ssh; systemctl restart ssh";
    host.console(restart).given(settings).map(drop)
}

/// A dry run logs in, and records nothing.
pub fn keys_and_proxies() -> Result<()> {
    let (user, [host]) = (User::new()?, hosts::start("")?);
    let address = &host.address;
    let plan = |ssh: &str, name: &str| {
        user.write("c.yaml", cluster_file(ssh, &[name]))?;
        anyhow::Ok(user.kubewright("create cluster -f c.yaml --dry-run"))
    };
    let keygen =
        |arguments: &str| tool("ssh-keygen -q -N").arg("").args(arguments.split(' ')).current_dir(user.home()).ok();
    let configure =
        |settings: &str| write_config(&user, "config", &format!("Host box\nHostName {address}\n{settings}\n"));
    for key in ["ca", "other-ca", "box-key", "spare"] {
        keygen(&format!("-t ed25519 -f {key}"))?;
    }
    host.console("useradd -m -G sudo ops; echo ops:lab | chpasswd; cat >/etc/ssh/ca.pub")
        .given(user.read("ca.pub")?)?;
    let settings = "TrustedUserCAKeys /etc/ssh/ca.pub\n";
    restart_sshd(&host, settings)?;

    // On a terminal, a password goes to a new host only after a yes.
    let fingerprint = host.console("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub | cut -d ' ' -f 2").ok()?;
    let (question, claim) = ("send it the password? [y/N]", format!("reserve {}", host.name));
    let with_password = || plan("password: lab", address);
    mentions!(with_password()?.typed("n\n", 1)?, fingerprint.trim(), question, "no password was sent");
    ensure!(!host.console("journalctl -u ssh").ok()?.contains(" password for "), "the host got the password");
    mentions!(with_password()?.typed("y\n", 0)?, question, &claim);
    ensure!(!with_password()?.args(["--accept-host-key", address]).typed("", 0)?.contains(question));
    with_password()?.ok()?;

    // A user's certificate: beside its key, under a name of its own, and for a key that only an agent has.
    configure("IdentityFile ~/%n-key")?;
    mentions!(plan("", "box")?.says(1)?, "root was refused", "box-key");
    keygen("-s ca -I ops -n root,ops box-key.pub")?;
    ensure!(!plan("", "box")?.typed("", 0)?.contains(question));
    mentions!(plan("user: ops", "box")?.typed("n\n", 1)?, question, "no password was sent");
    std::fs::rename(user.path("box-key-cert.pub"), user.path("signed"))?;
    configure("IdentityFile ~/%n-key\nCertificateFile %d/signed")?;
    plan("", "box")?.ok()?;
    let _agent = tool("ssh-agent -D -a").arg(user.path("agent")).background()?;
    let add = || tool("ssh-add box-key spare").current_dir(user.home()).env("SSH_AUTH_SOCK", "agent").ok();
    eventually("the agent has the keys", add)?;
    configure("IdentityAgent ~/agent\nCertificateFile ~/signed")?;
    plan("", "box")?.ok()?;

    host.console("install -D /dev/stdin /root/.ssh/authorized_keys").given(user.read("spare.pub")?)?;
    configure("IdentityAgent ~/agent")?;
    plan("", "box")?.ok()?;
    configure("IdentityAgent ~/agent\nIdentitiesOnly yes\nIdentityFile ~/box-key.pub")?;
    mentions!(plan("", "box")?.says(1)?, "root was refused");
    configure("IdentityAgent none")?;
    mentions!(plan("", "box")?.env("SSH_AUTH_SOCK", user.path("agent")).says(1)?, "there is no password or key");

    // Only the proxy knows the way to this name.
    let relay = format!(
        "ssh -F /dev/null -i spare -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -W {address}:%p root@{address}"
    );
    write_config(&user, "config", &format!("Host hidden.invalid\nProxyCommand {relay}\n"))?;
    mentions!(plan("password: lab", "hidden.invalid")?.ok()?, "reserve ");
    mentions!(
        plan("password: lab, port: 2", "hidden.invalid")?.says(1)?,
        "cannot reach hidden.invalid",
        "connect failed"
    );

    // The host's certificate.
    configure("HostKeyAlias box.example\nUserKnownHostsFile \"~/known hosts\"")?;
    let (authority, login) =
        (format!("@cert-authority *.example {}", user.read("ca.pub")?), || plan("password: lab", "box"));
    user.write("known hosts", &authority)?;
    mentions!(login()?.says(1)?, "names a CA for it", "has no certificate");
    login()?.args(["--accept-host-key", address]).ok()?;
    user.write("host.pub", host.console("cat /etc/ssh/ssh_host_ed25519_key.pub").ok()?)?;
    let certify = |how: &str| {
        keygen(&format!("-h -I box {how} host.pub"))?;
        host.console("cat >/etc/ssh/host-cert.pub").given(user.read("host-cert.pub")?)?;
        restart_sshd(&host, &format!("{settings}HostCertificate /etc/ssh/host-cert.pub\n"))
    };
    for (how, fault) in [
        ("-s other-ca -n box.example", "from another CA"),
        ("-s ca -n other.example", "for other names"),
        ("-s ca -n box.example -V -2d:-1d", "has expired"),
    ] {
        certify(how)?;
        mentions!(login()?.says(1)?, fault);
    }
    certify("-s ca -n box.example")?;
    ensure!(!login()?.typed("", 0)?.contains(question));
    for (revoked, what) in [("ca.pub", "its CA"), ("host.pub", "its key")] {
        user.write("known hosts", format!("{authority}@revoked * {}", user.read(revoked)?))?;
        mentions!(login()?.says(1)?, &format!("marks {what} SHA256:"));
    }

    restart_sshd(&host, "ForceCommand echo Log in as ops instead.\n")?;
    mentions!(with_password()?.says(1)?, "ran no command: Log in as ops instead.");
    Ok(())
}

/// The host prints before and after every command, on both streams, and reports success whatever happened. It
/// forwards no ports either, so the API is reached through a command too.
pub fn noisy_login() -> Result<()> {
    let (user, [host]) = (User::new()?, hosts::start("")?);
    let noise = r#"useradd -m -s /bin/bash -G sudo ops; echo ops:lab | chpasswd
        for home in /root /home/ops; do echo 'echo NOISE; printf NOISE; printf NOISE >&2' >$home/.bashrc; done"#;
    host.console(noise).ok()?;
    let forced = r#"ForceCommand bash -c "$SSH_ORIGINAL_COMMAND"; printf NOISE; echo NOISE >&2"#;
    restart_sshd(&host, &format!("AllowTcpForwarding no\n{forced}\n"))?;
    user.write("c.yaml", cluster_file("password: lab", &[&host.address]))?;
    user.kubewright("create cluster noisy -f c.yaml").ok()?;
    let cluster = Cluster { user: user.clone(), name: "noisy" };

    let mut bytes = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes.push(0x1e);
    for login in ["root", "ops"] {
        user.write("c.yaml", cluster_file(&format!("user: {login}, password: lab"), &[&host.address]))?;
        cluster.kubewright("apply -f c.yaml").ok()?;
        let (printed, said) = cluster.on_node(&host.name, "cat; printf said >&2; exit 7").ends(7, &bytes)?;
        ensure!(printed == bytes, "{login} got {} bytes back for {}", printed.len(), bytes.len());
        same!(said, "said");
        let typed = if login == "root" { "" } else { "lab\n" };
        let shown = cluster.on_node(&host.name, "test -t 0 && echo on a terminal").typed(typed, 0)?;
        ensure!(shown.ends_with("on a terminal\r\n") && !shown.contains("NOISE"), "{shown:?}");
        cluster.kubewright("status").ok()?;
    }

    cluster.kubectl("create configmap kept").ok()?;
    cluster.kubewright("backup --to noisy.backup").env("KUBEWRIGHT_PASSPHRASE", "word").ok()?;
    cluster.kubectl("delete configmap kept").ok()?;
    user.kubewright("restore --from noisy.backup").env("KUBEWRIGHT_PASSPHRASE", "word").typed("y\n", 0)?;
    cluster.kubectl("get configmap kept").ok()?;

    cluster.kubectl("taint nodes --all node-role.kubernetes.io/control-plane-").ok()?;
    super::images::load_onto_hosts(&cluster, &host.name)?;
    Ok(())
}
