//! etcd: its members, its quorum and its snapshots. A member's database is a file that names its cluster and its id.

use kw_features::control_plane::{ETCD, parse_pod};
use kw_packages::Digest;
use serde_json::{Value, json};

use super::api::Objects;
use super::machine::{DATABASE, Machine};
use super::world::World;

#[derive(Clone)]
pub struct Etcd {
    pub members: Vec<Member>,
    pub objects: Objects,
    last_id: u64,
}

#[derive(Clone)]
pub struct Member {
    pub id: u64,
    /// Empty until it has started.
    pub name: String,
    pub peer_url: String,
    pub is_learner: bool,
}

impl Etcd {
    /// `initial_cluster` is as in etcd's flag.
    pub fn new(initial_cluster: &str, objects: Objects) -> Self {
        let peers = initial_cluster.split(',').filter_map(|peer| peer.split_once('='));
        let member = |((name, url), id): ((&str, &str), _)| Member {
            id,
            name: name.to_owned(),
            peer_url: url.to_owned(),
            is_learner: false,
        };
        let members: Vec<Member> = peers.zip(1..).map(member).collect();
        Self { last_id: members.len() as u64, members, objects }
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.is_learner)
    }

    /// The text of the database of the member on this machine.
    pub fn database_for(&self, token: &str, machine: &Machine) -> Option<String> {
        let member = self.members.iter().find(|member| member.peer_url == peer_url(machine))?;
        Some(format!("{token} {}", member.id))
    }
}

pub fn peer_url(machine: &Machine) -> String {
    format!("https://{}:2380", machine.address)
}

/// The value of `--name=`.
pub fn flag<'a>(words: impl IntoIterator<Item = &'a str>, name: &str) -> Option<&'a str> {
    words.into_iter().find_map(|word| word.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('='))
}

/// The objects in a snapshot.
pub fn read_snapshot(bytes: &[u8]) -> Objects {
    serde_json::from_slice(&bytes[..bytes.len() - 32]).expect("the snapshot is whole")
}

impl World {
    /// The token of its cluster, and the member that runs on a machine. One that has been removed exits.
    pub fn running_member(&self, name: &str) -> Option<(&str, &Member)> {
        let machine = self.machines.get(name)?;
        let (token, id) = machine.started_pod(ETCD).and(machine.files.get(DATABASE))?.split_once(' ')?;
        Some((token, self.etcds[token].members.iter().find(|member| id.parse() == Ok(member.id))?))
    }

    pub fn has_quorum(&self, token: &str) -> bool {
        let running = self.machines.keys().filter_map(|name| self.running_member(name));
        2 * running.filter(|(own, member)| *own == token && !member.is_learner).count()
            > self.etcds[token].voters().count()
    }

    pub fn serves_etcd(&self, name: &str) -> bool {
        self.running_member(name).is_some_and(|(token, member)| !member.is_learner && self.has_quorum(token))
    }

    /// Returns whether it starts. Only a member without data heeds its flags.
    pub fn start_etcd(&mut self, name: &str) -> bool {
        let machine = &self.machines[name];
        if machine.has(DATABASE) {
            return true;
        }
        let pod = parse_pod(ETCD, &machine.pods[ETCD].manifest).unwrap();
        let words = || pod["spec"]["containers"][0]["command"].as_array().unwrap().iter().filter_map(Value::as_str);
        let token = if flag(words(), "initial-cluster-state") == Some("existing") {
            let members = &mut self.etcds.get_mut(&self.current).unwrap().members;
            let is_awaited = |member: &&mut Member| member.peer_url == peer_url(machine) && member.name.is_empty();
            let Some(member) = members.iter_mut().find(is_awaited).filter(|_| self.had_quorum) else { return false };
            member.name = name.to_owned();
            self.current.clone()
        } else {
            let peers = flag(words(), "initial-cluster").unwrap();
            let account = json!({ "metadata": { "name": "default", "namespace": "default" } });
            let first = Objects::from([("serviceaccounts/default/default".to_owned(), account)]);
            self.etcds.entry(peers.to_owned()).or_insert_with(|| Etcd::new(peers, first));
            peers.to_owned()
        };
        let database = self.etcds[&token].database_for(&token, machine).expect("the manifest lists its own member");
        self.machine(name).write(DATABASE, database);
        true
    }

    /// Where real etcd would refuse a change that costs its quorum, this one notes a violation.
    pub fn etcdctl(&mut self, name: &str, words: &[&str]) -> Result<Value, String> {
        let (token, _) = self.running_member(name).ok_or("etcd refuses the connection")?;
        let (token, serves) = (token.to_owned(), self.serves_etcd(name));
        let running = self.machines.keys().filter_map(|other| self.running_member(other));
        let running: Vec<String> = running.map(|(_, member)| format!("{:x}", member.id)).collect();
        let Etcd { members, last_id, .. } = self.etcds.get_mut(&token).unwrap();
        let place = |id: &str| members.iter().position(|own| format!("{:x}", own.id) == id).ok_or("no such member");
        match *words {
            ["endpoint", "status"] => {
                return Ok(json!([{ "Status": { "leader": u8::from(serves), "header": { "revision": 1 } } }]));
            }
            _ if !serves => return Err("etcd has no leader".to_owned()),
            ["member", "list"] => {}
            ["member", "add", _, "--learner", "--peer-urls", url] => {
                if members.iter().any(|member| member.is_learner || member.peer_url == url) {
                    return Err("etcd has a learner, or that member, already".to_owned());
                }
                *last_id += 1;
                members.push(Member { id: *last_id, name: String::new(), peer_url: url.to_owned(), is_learner: true });
            }
            ["member", "promote", id] if running.iter().any(|own| own == id) => {
                let place = place(id)?;
                members[place].is_learner = false;
            }
            ["member", "promote", _] => return Err("the learner has not caught up".to_owned()),
            ["member", "remove", id] => {
                let place = place(id)?;
                members.remove(place);
            }
            _ => panic!("the simulation has no `etcdctl {}`", words.join(" ")),
        }
        let shown = |Member { id, name, peer_url, is_learner }: &Member| json!({ "ID": id, "name": name, "peerURLs": [peer_url], "isLearner": is_learner });
        let list = json!({ "members": members.iter().map(shown).collect::<Value>() });
        self.require(self.has_quorum(&token), || format!("`etcdctl {}` cost etcd its quorum", words.join(" ")));
        Ok(list)
    }

    /// The objects that a machine's member has, filled up to whole pages.
    pub fn database(&self, name: &str) -> Result<Vec<u8>, String> {
        let text = self.machines[name].files.get(DATABASE).ok_or("there is no database")?;
        let mut bytes = serde_json::to_vec(&self.etcds[text.split(' ').next().unwrap()].objects).unwrap();
        bytes.resize(bytes.len().next_multiple_of(512), b' ');
        Ok(bytes)
    }

    pub fn snapshot(&self, name: &str) -> Result<Vec<u8>, String> {
        self.running_member(name).ok_or("etcd refuses the connection")?;
        let mut bytes = self.database(name)?;
        let digest = Digest::of(&bytes).to_string();
        bytes.extend((0..64).step_by(2).map(|place| u8::from_str_radix(&digest[place..place + 2], 16).unwrap()));
        Ok(bytes)
    }
}
