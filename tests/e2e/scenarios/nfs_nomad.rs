//! The CSI driver on real Nomad, whose two clients are virtual machines. The first is the NFS server too.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::lab::hosts::{self, Host};
use crate::lab::{Run, User, built, eventually, repository};
use crate::{mentions, same};

struct Nomad<'a> {
    user: &'a User,
    program: std::path::PathBuf,
    clients: &'a [Host; 2],
}

impl Nomad<'_> {
    fn run(&self, arguments: &str) -> std::process::Command {
        self.user.command(&self.program, arguments)
    }

    fn start_on(&self, host: &Host, privileged: bool) -> Result<()> {
        let settings = json!({
            "data_dir": "/var/lib/nomad",
            "disable_update_check": true,
            "advertise": { "http": host.address, "rpc": host.address, "serf": host.address },
            "server": { "enabled": host.name == self.clients[0].name, "bootstrap_expect": 1, "heartbeat_grace": "10m" },
            "client": {
                "enabled": true,
                "servers": [self.clients[0].address],
                "network_interface": "eth0",
                "cpu_total_compute": 2000,
                "options": { "fingerprint.denylist": "env_aws,env_azure,env_digitalocean,env_gce" },
            },
            "consul": { "auto_advertise": false, "server_auto_join": false, "client_auto_join": false },
            "plugin": [{ "docker": [{ "config": [{ "allow_privileged": privileged }] }] }],
        });
        let start = "cat >/etc/nomad.json; systemctl stop nomad 2>/dev/null || true; systemd-run --quiet --collect --unit nomad /opt/nomad agent -config /etc/nomad.json";
        host.console(start).given(settings.to_string())?;
        eventually("the client is ready", || {
            let nodes = self.run("node status -json").json()?;
            let own = nodes
                .as_array()
                .into_iter()
                .flatten()
                .find(|node| node["Name"] == json!(host.name))
                .context("it is not listed")?;
            same!((&own["Status"], &own["Drivers"]["docker"]["Healthy"]), (&json!("ready"), &json!(true)));
            same!(own["Drivers"]["docker"]["Attributes"]["driver.docker.privileged.enabled"].is_string(), privileged);
            Ok(())
        })
    }

    fn create_volume(&self, name: &str, more: &str) -> Result<std::process::Command> {
        let capability =
            "capability {\naccess_mode = \"multi-node-multi-writer\"\nattachment_mode = \"file-system\"\n}";
        self.user.write(
            "volume.hcl",
            format!("type = \"csi\"\nplugin_id = \"nfs\"\nid = \"{name}\"\nname = \"{name}\"\n{capability}\n{more}\n"),
        )?;
        Ok(self.run("volume create volume.hcl"))
    }

    /// Runs a script with the volume at `/data` until it prints something, and returns that.
    fn task(&self, name: &str, on: &Host, volume: &str, script: &str) -> Result<String> {
        let task = json!({
            "Name": "main", "Driver": "docker", "User": "1000", "KillTimeout": 1,
            "Config": { "image": "tools:1", "command": "/usr/bin/busybox", "args": ["sh", "-c", format!("{script}; exec sleep 9999")], "network_mode": "none" },
            "VolumeMounts": [{ "Volume": "data", "Destination": "/data" }],
        });
        let request = json!({ "Name": "data", "Type": "csi", "Source": volume, "AccessMode": "multi-node-multi-writer", "AttachmentMode": "file-system" });
        let job = json!({
            "ID": name, "Type": "batch", "Datacenters": ["dc1"],
            "Constraints": [{ "LTarget": "${node.unique.name}", "Operand": "=", "RTarget": on.name }],
            "TaskGroups": [{ "Name": "main", "Volumes": { "data": request }, "Tasks": [task] }],
        });
        self.user.write("job.json", json!({ "Job": job }).to_string())?;
        self.run("job run -detach -json job.json").ok()?;
        eventually("the task has printed", || {
            let printed = self.run(&format!("alloc logs -job {name}")).ok();
            printed
                .ok()
                .filter(|text| !text.is_empty())
                .with_context(|| self.run(&format!("job status -verbose {name}")).ok().unwrap_or_default())
        })
    }

    fn finish(&self, jobs: [&str; 2], volume: &str) -> Result<()> {
        jobs.iter().try_for_each(|job| self.run(&format!("job stop -detach {job}")).ok().map(drop))?;
        eventually("the volume is free", || self.run(&format!("volume delete {volume}")).ok()).map(drop)
    }
}

pub fn story() -> Result<()> {
    let (mut user, clients) = (User::new()?, hosts::start("--vm --docker")?);
    let [server, other] = &clients;
    user.set("KUBEWRIGHT_SSH_PASSWORD", "lab");
    user.set("NOMAD_ADDR", format!("http://{}:4646", server.address));
    let own =
        "/srv/scratch 10.214.0.0/16(rw,sync)\n/srv/users 10.214.0.0/16(rw,sync)\n/srv/private 192.0.2.0/24(rw,sync)\n";
    server.console("mkdir /srv/{scratch,users,private}; chown 1000 /srv/users; cat >/etc/exports; exportfs -ra; exportfs 192.0.2.1:/srv/scratch").given(own)?;
    let export =
        |path: &str| user.kubewright(&format!("create export {path} --on {} --clients 10.214.1.0/24", server.address));
    mentions!(export("/srv/scratch").says(3)?, "by the host's own settings");
    export("/srv/ours").ok()?;

    // Without statd, and then without rpcbind too.
    for (version, stopped) in [("nomad-1.3", "rpc-statd"), ("nomad", "rpc-statd rpcbind.socket rpcbind")] {
        let nomad = Nomad { user: &user, program: built("tools").join(version).join("bin/nomad"), clients: &clients };
        for host in &clients {
            let image = "tar -ch /usr/bin/{busybox,flock} $(ldd /usr/bin/flock | grep -o '/[^ ]*') 2>/dev/null | docker import - tools:1";
            host.console(&format!("install /dev/stdin /opt/nomad; {image}")).given(std::fs::read(&nomad.program)?)?;
        }
        other.console(&format!("systemctl stop {stopped}")).ok()?;
        with(&nomad, server, other).context(version)?;
        let clear = "systemctl stop nomad; docker ps -aq | xargs -r docker rm -f; findmnt -lno TARGET | grep /var/lib/nomad | sort -r | xargs -r umount; rm -r --one-file-system /var/lib/nomad";
        clients.iter().try_for_each(|host| host.console(clear).ok().map(drop))?;
    }
    user.kubewright("delete export /srv/ours").ok()?;
    let left = server.console("exportfs -s").ok()?;
    ensure!(left.lines().count() == 4 && !left.contains("ours"), "the host's own exports have changed: {left}");
    Ok(())
}

fn with(nomad: &Nomad, server: &Host, other: &Host) -> Result<()> {
    let install =
        || nomad.user.kubewright(&format!("install csi --nomad --server {} --share /srv/ours", server.address));
    nomad.start_on(server, true).and_then(|()| nomad.start_on(other, false))?;
    mentions!(install().says(1)?, &format!("these clients forbid: {}", other.name), "allow_privileged = true");
    let doctor = || nomad.user.kubewright("doctor --nomad");
    mentions!(String::from_utf8(doctor().ends(4, b"")?.0)?, &format!("1. nomad-client {}", other.name));
    nomad.start_on(other, true)?;
    nomad.user.write("sample.hcl", install().ok()?)?;
    same!(doctor().ok()?, "no fault found\n");

    nomad.run("volume create sample.hcl").ok()?;
    nomad.run("volume delete data").ok()?;
    let example = repository().join("examples/nomad");
    nomad.run("volume create").arg(example.join("volume.hcl")).ok()?;
    nomad.run("job run -detach -var image=tools:1").arg(example.join("writer.nomad")).ok()?;
    eventually("the note is on the server", || server.console("grep -x hello /srv/ours/notes/note").ok())?;
    for (job, host) in [("near", server), ("far", other)] {
        same!(nomad.task(job, host, "notes", "cat /data/note")?, "hello\n");
    }
    nomad.finish(["near", "far"], "notes")?;
    same!(server.console("ls /srv/ours").ok()?, "");

    let on = |share: &str, more: &str| {
        nomad.create_volume("gitea", &format!("parameters {{\nshare = \"{share}\"\n{more}\n}}"))
    };
    mentions!(on("/srv/scratch", "")?.says(1)?, "Root is squashed", "`no_root_squash`");
    mentions!(on("/srv/private", "")?.says(1)?, "is not in the export", "192.0.2.0/24");
    mentions!(on("/srv/absent", "")?.says(1)?, "no such export", "/srv/scratch");
    mentions!(on("/srv/users", "")?.says(1)?, "Root is squashed", "`uid` to 1000");
    on("/srv/users", "uid = \"1000\"")?.ok()?;
    nomad.run("volume delete gitea").ok()?;
    same!(server.console("ls /srv/users").ok()?, "");

    nomad.create_volume("old", "mount_options {\nmount_flags = [\"vers=3\"]\n}")?.ok()?;
    let held = nomad.task(
        "holder",
        other,
        "old",
        "/usr/bin/flock /data/lock /usr/bin/busybox sh -c 'grep /data /proc/mounts; sleep 9999'",
    )?;
    mentions!(held, "vers=3", "local_lock=none");
    let attempt = "/usr/bin/flock -n -E 7 /data/lock /usr/bin/busybox true; echo $?";
    same!(nomad.task("rival", server, "old", attempt)?, "7\n");
    nomad.finish(["holder", "rival"], "old")
}
