//! Waiting for the cluster's DNS.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::{HEADER_BYTES, exchange};

const TIMEOUT: Duration = Duration::from_millis(250);
const PAUSE: Duration = Duration::from_millis(50);

pub async fn await_answer(server: SocketAddr, name: &str, limit: Duration) -> anyhow::Result<()> {
    // One question for an address of the server's own family, with recursion asked for.
    let mut query = vec![b'k', b'w', 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split_terminator('.') {
        query.push(u8::try_from(label.len())?);
        query.extend(label.bytes());
    }
    query.extend([0, 0, if server.is_ipv4() { 1 } else { 28 }, 0, 1]);

    let start = Instant::now();
    loop {
        let seen = match exchange(server, &query, TIMEOUT).await {
            Ok(answer) if answer.len() < HEADER_BYTES => "a broken answer".to_owned(),
            Ok(answer) if answer[3] & 0xF == 0 && answer[6..8] != [0, 0] => return Ok(()),
            Ok(answer) => format!("an answer with no address (response code {})", answer[3] & 0xF),
            Err(error) => error.to_string(),
        };
        anyhow::ensure!(start.elapsed() < limit, "asking {server} for {name}: {seen}");
        tokio::time::sleep(PAUSE).await;
    }
}
