//! Telling a server that is silent from one that is slow, as a mirror is while it fetches a file for the first time.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::pending;
use reqwest::{Client, Url};
use tokio::time::{Instant, sleep, timeout};

/// How long a server may say nothing at all.
pub const PATIENCE: Duration = Duration::from_secs(8);

/// When each server last sent anything. On a full link, one transfer may starve while others go on.
static LAST_HEARD: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// Waits for `work` for as long as the server at `url` shows any sign of life.
pub async fn unless_silent<T>(client: &Client, url: &Url, work: impl Future<Output = T>) -> Option<T> {
    let server = url.origin().ascii_serialization();
    let last_heard = || LAST_HEARD.lock().expect("never held across a panic");
    let silence = async {
        loop {
            sleep(PATIENCE / 4).await;
            let probe = client.head(&server).send().or_else(|_| pending::<Result<_, ()>>());
            let answers = timeout(PATIENCE * 3 / 4, probe).await.is_ok();
            if !answers && last_heard().get(&server).is_none_or(|then| then.elapsed() >= PATIENCE) {
                return;
            }
        }
    };
    tokio::select! {
        biased;
        outcome = work => {
            last_heard().insert(server.clone(), Instant::now());
            Some(outcome)
        }
        () = silence => None,
    }
}
