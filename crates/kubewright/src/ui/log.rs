//! The log: `-v`, LIMA's `-l GROUP:LEVEL`, and a cluster file's own verbosity.

use std::str::FromStr;
use std::sync::atomic::{AtomicU8, Ordering};

use tracing::Level;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

const GROUPS: [&str; 3] = ["cmd", "plan", "host"];

static VERBOSITY: AtomicU8 = AtomicU8::new(0);

#[derive(Debug, Clone)]
pub struct LogSetting {
    group: &'static str,
    level: Level,
}

impl FromStr for LogSetting {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (group, level) = text.split_once([':', '=']).ok_or("write GROUP:LEVEL, such as host:debug")?;
        let group = if group == "container" { "host" } else { group };
        let group = ["default"].into_iter().chain(GROUPS).find(|known| *known == group);
        let level = match level.to_lowercase().trim_end_matches(|c: char| c.is_ascii_digit()) {
            "error" => Level::ERROR,
            "warn" | "warning" => Level::WARN,
            "info" => Level::INFO,
            "debug" => Level::DEBUG,
            _ => return Err("the levels are error, warning, info and debug".to_owned()),
        };
        Ok(Self { group: group.ok_or("the groups are default, cmd, plan, host and container")?, level })
    }
}

pub fn start(verbosity: u8, settings: Vec<LogSetting>) {
    raise_verbosity(verbosity);
    let filter = dynamic_filter_fn(move |event, _| {
        let verbosity = VERBOSITY.load(Ordering::Relaxed);
        // Libraries stop at INFO, since below it they print what they send.
        if !GROUPS.contains(&event.target()) {
            return verbosity > 1 && *event.level() <= Level::INFO;
        }
        // As in LIMA, `default` overrides the other groups.
        let set = ["default", event.target()]
            .into_iter()
            .find_map(|group| settings.iter().rfind(|setting| setting.group == group));
        *event.level() <= set.map_or(if verbosity > 0 { Level::DEBUG } else { Level::WARN }, |setting| setting.level)
    });
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_filter(filter))
        .init();
}

pub fn raise_verbosity(level: u8) {
    VERBOSITY.fetch_max(level, Ordering::Relaxed);
}
