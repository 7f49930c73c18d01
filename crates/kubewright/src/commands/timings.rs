//! A run's critical path: the chain of steps in which each was the last thing that the next waited for.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use kw_engine::{Event, PlannedStep};
use serde::Serialize;

use crate::ui::table;

/// When each step ran, by its number, counted from the command's start.
pub struct Stopwatch {
    start: Instant,
    spans: HashMap<usize, Range<Duration>>,
}

/// The field names are a public interface.
#[derive(Serialize)]
pub struct Leg {
    pub step: usize,
    start: f64,
    seconds: f64,
}

impl Stopwatch {
    pub fn since(start: Instant) -> Self {
        Self { start, spans: HashMap::new() }
    }

    pub fn note(&mut self, step: &PlannedStep, event: &Event) {
        let now = self.start.elapsed();
        match event {
            Event::Started => drop(self.spans.insert(step.number, now..now)),
            Event::Done(_) | Event::Failed => self.spans.entry(step.number).or_insert(now..now).end = now,
            Event::Progress(_) | Event::Warning(_) => {}
        }
    }

    /// `after` gives the steps that one had to wait for.
    pub fn critical_path<'a>(&self, after: impl Fn(usize) -> &'a [usize]) -> Vec<Leg> {
        let last_of = |numbers: &[usize]| {
            numbers.iter().filter_map(|number| self.spans.get_key_value(number)).max_by_key(|(_, span)| span.end)
        };
        let all: Vec<usize> = self.spans.keys().copied().collect();
        let backwards = std::iter::successors(last_of(&all), |(number, _)| last_of(after(**number)));
        let seconds = |time: Duration| time.as_millis() as f64 / 1000.0;
        let mut path: Vec<Leg> = backwards
            .map(|(&step, span)| Leg { step, start: seconds(span.start), seconds: seconds(span.end - span.start) })
            .collect();
        path.reverse();
        path
    }
}

pub fn describe(path: &[Leg], steps: &[PlannedStep]) -> String {
    let row =
        |start: f64, seconds: f64, what: &str| [format!("{start:5.1}"), format!("{seconds:7.1}"), what.to_owned()];
    let planning = path.first().map(|first| row(0.0, first.start, "look, and plan"));
    let rows = path.iter().map(|leg| row(leg.start, leg.seconds, &steps[leg.step - 1].description));
    table(["START", "SECONDS", "CRITICAL PATH"], planning.into_iter().chain(rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_follows_whatever_ended_last() {
        // The third waits for the first two, of which the one that began later ended sooner. The fourth ends early.
        let spans = [(1, 0..5), (2, 1..2), (3, 5..7), (4, 2..3)];
        let spans =
            spans.map(|(number, span)| (number, Duration::from_secs(span.start)..Duration::from_secs(span.end)));
        let watch = Stopwatch { start: Instant::now(), spans: spans.into() };
        let after: [&[usize]; 4] = [&[], &[], &[1, 2], &[2]];
        let path = watch.critical_path(|number| after[number - 1]);
        let found: Vec<_> = path.iter().map(|leg| (leg.step, leg.start, leg.seconds)).collect();
        assert_eq!(found, [(1, 0.0, 5.0), (3, 5.0, 2.0)]);
    }
}
