//! A host's settings, as OpenSSH itself resolves them from its configuration.

mod files;
mod query;
mod settings;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use tokio::sync::OnceCell;

use self::files::{Files, Group};
use self::query::Query;
pub use self::settings::Settings;

/// Why a host's settings cannot be had.
#[derive(Debug, Clone)]
pub struct Fault {
    pub reason: String,
    pub hint: String,
}

/// Whom to log in as when nothing names a user.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum UsualUser {
    Root,
    /// This machine's user, as with ssh.
    Local,
}

/// A host as it would be given to ssh. Its name and its user must have been checked, since `Match exec` may put
/// them in a shell's line.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub host: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub usual_user: UsualUser,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    One(Request),
    Group { group: Group, user: Option<String>, has_port: bool, usual_user: UsualUser },
}

/// With the request that was made.
type Resolved = (Request, Result<Settings, Fault>);

/// `None` on a machine that has neither a usable ssh nor a configuration of the user's.
static FILES: OnceCell<Result<Option<Files>, Fault>> = OnceCell::const_new();
static RESOLVED: LazyLock<Mutex<HashMap<Key, Arc<OnceCell<Resolved>>>>> = LazyLock::new(Mutex::default);

/// A run of ssh costs more than all else in a look at a host, so hosts that the configuration cannot tell apart
/// share one.
pub async fn settings(request: &Request) -> Result<Settings, Fault> {
    let files = FILES.get_or_init(|| read_files(request)).await;
    let Some(files) = files.as_ref().map_err(Fault::clone)? else { return Ok(Settings::without_ssh(request)) };
    let Request { user, port, usual_user, .. } = request.clone();
    if let Some(group) = files.group_of(&request.host) {
        match once(Key::Group { group, user, has_port: port.is_some(), usual_user }, request, files).await {
            (asked, outcome) if asked == *request => return outcome,
            (_, Ok(shared)) if shared.suits_its_group => return Ok(shared.moved_to(request)),
            _ => {}
        }
    }
    once(Key::One(request.clone()), request, files).await.1
}

async fn once(key: Key, request: &Request, files: &Files) -> Resolved {
    let cell = RESOLVED.lock().expect("never held across a panic").entry(key).or_default().clone();
    cell.get_or_init(async || (request.clone(), resolve(request, files).await)).await.clone()
}

async fn read_files(request: &Request) -> Result<Option<Files>, Fault> {
    match Query::of(request).run().await {
        Ok(answer) => Ok(Some(Files::read(&answer.files))),
        // The fault may be this one host's.
        Err(query::Error::Refused(_)) => Ok(Some(Files::unknown())),
        Err(query::Error::NoSsh(_)) if !Files::user_has_any() => Ok(None),
        Err(error) => Err(error.explain(request)),
    }
}

async fn resolve(request: &Request, files: &Files) -> Result<Settings, Fault> {
    let ask = async |query: Query<'_>| query.run().await.map_err(|error| error.explain(request));
    let query = Query::of(request);
    let mut answer = ask(query).await?;
    let user = answer.value("user").unwrap_or_default();
    if request.user.is_none() && request.usual_user == UsualUser::Root && user != "root" {
        // ssh does not say whether a file named the user, or it fell back on this machine's.
        let is_named = files.may_name_user(user)
            && ask(query.with_root_as_last_resort(&answer)).await?.value("user") == Some(user);
        if !is_named {
            answer = ask(query.for_root()).await?;
        }
    }
    Ok(Settings::of(&answer, request, files))
}
