//! Hosts' recorded keys, and the user's answers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use kw_spec::Secret;

/// Puts a question to the user. `None` when there is no one to ask.
pub type Ask = Arc<dyn Fn(&str) -> Option<Secret> + Send + Sync>;
/// Puts a yes-or-no question to the user.
pub type Confirm = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Held while a question is on the terminal. It has the answers so far, since a command may make several keyrings.
static TERMINAL: tokio::sync::Mutex<BTreeMap<String, bool>> = tokio::sync::Mutex::const_new(BTreeMap::new());

/// What one command's connections share.
pub struct Keyring {
    /// Each host's key in OpenSSH's form, by `HOST:PORT`. A key is added on first use.
    pub host_keys: Mutex<BTreeMap<String, String>>,
    pub connect_timeout: Duration,
    /// Hosts whose keys the user has accepted in advance.
    pub accepted_hosts: Vec<String>,
    /// `None` when there is no one to ask.
    pub confirm: Option<Confirm>,
    ask: Ask,
    answers: Mutex<BTreeMap<String, Option<Secret>>>,
}

impl Keyring {
    pub fn new(host_keys: BTreeMap<String, String>, connect_timeout: Duration, ask: Ask) -> Self {
        let (host_keys, answers) = (Mutex::new(host_keys), Mutex::default());
        Self { host_keys, connect_timeout, accepted_hosts: Vec::new(), confirm: None, ask, answers }
    }

    pub fn known(&self) -> BTreeMap<String, String> {
        self.keys().clone()
    }

    pub(super) fn keys(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.host_keys.lock().expect("never held across a panic")
    }

    /// Each question is asked once, however many hosts need its answer.
    pub(super) async fn ask(&self, question: &str) -> Option<Secret> {
        let _turn = TERMINAL.lock().await;
        let mut answers = self.answers.lock().expect("never held across a panic");
        answers.entry(question.to_owned()).or_insert_with(|| (self.ask)(question)).clone()
    }

    /// Asks on a thread of its own, so that other hosts' connections do not time out meanwhile.
    pub(super) async fn agrees(&self, question: String) -> Option<bool> {
        let confirm = self.confirm.clone()?;
        let (mut answers, (sender, answer)) = (TERMINAL.lock().await, tokio::sync::oneshot::channel());
        std::thread::spawn(move || {
            sender.send(*answers.entry(question).or_insert_with_key(|question| confirm(question)))
        });
        Some(answer.await.unwrap_or(false))
    }
}
