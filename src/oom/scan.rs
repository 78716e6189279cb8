//! Reads a log of any length in a fixed amount of memory, and keeps its most telling error.

use std::io::{self, Read};
use std::ops::Range;

use anstream::adapter::StripBytes;
use encoding_rs_io::DecodeReaderBytes;
use rustc_hash::FxHashMap;

use super::figures::Figures;
use super::wordings::{self, Kind, Meaning, Sign};

const CHUNK: u64 = 1 << 20;
/// Room for the traceback before a wording, and for the rest of the message after it.
const BEFORE: usize = 32 << 10;
pub(super) const AFTER: usize = 2 << 10;
/// How much of the log's end is kept, for when no wording is found.
const TAIL: usize = 128 << 10;
const LONGEST_MESSAGE: usize = 600;
/// How many of a chunk's errors are read closely. Ranks and retries repeat them by the thousand.
const CLOSE_READS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub error: Option<Error>,
    /// The words that name a fault other than running out of memory.
    pub other_fault: Option<String>,
    pub apex_fallback: bool,
    pub tail: String,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub sign: Sign,
    pub wording: String,
    pub figures: Figures,
    /// The log up to the wording, and from the wording on.
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

/// Takes UTF-8 or UTF-16, with colour codes and any line ends.
pub fn read(log: impl Read) -> io::Result<Findings> {
    let mut log = DecodeReaderBytes::new(log);
    let mut scanner = Scanner::default();
    let (mut raw, mut text, mut plain) = (Vec::new(), Vec::new(), StripBytes::new());
    loop {
        raw.clear();
        let ended = log.by_ref().take(CHUNK).read_to_end(&mut raw)? == 0;
        plain.strip_next(&raw).for_each(|part| text.extend(part));
        let until = text.len().saturating_sub(if ended { 0 } else { AFTER });
        scanner.search(&text, until);
        if ended {
            break;
        }
        let dropped = scanner.from.saturating_sub(TAIL);
        text.drain(..dropped);
        scanner.from -= dropped;
        scanner.recovered_until = scanner.recovered_until.saturating_sub(dropped);
    }
    let mut findings = scanner.findings;
    if findings.other_fault.is_some() {
        findings.error.take_if(|error| !error.sign.is_proof());
    }
    findings.tail = String::from_utf8_lossy_owned(text);
    Ok(findings)
}

#[derive(Default)]
struct Scanner {
    findings: Findings,
    /// Where the search goes on.
    from: usize,
    /// Fragments up to here belong to an error that the program survived.
    recovered_until: usize,
}

impl Scanner {
    /// Takes in the wordings that start before `until`.
    fn search(&mut self, text: &[u8], until: usize) {
        let (mut previous_end, mut errors) = (0, Vec::new());
        let mut meanings = FxHashMap::default();
        while let Some(place) = wordings::find(text, self.from) {
            if place.start >= until {
                break;
            }
            // Ranks and retries repeat the same few wordings.
            let wording = &text[place.clone()];
            let meaning = *meanings
                .entry(wording)
                .or_insert_with(|| wordings::meaning(wording));
            self.from = place.end;
            match meaning {
                Meaning::Error(sign) => errors.push((sign, place)),
                Meaning::Recovered => self.recovered_until = place.end + AFTER,
                Meaning::Fragment if place.end <= self.recovered_until => {}
                Meaning::Fragment if errors.last().is_some_and(|last| continues(last, &place)) => {}
                Meaning::Fragment => {
                    let start = previous_end.max(place.start.saturating_sub(LONGEST_MESSAGE));
                    errors.push((Sign::Device, start..place.end));
                }
                Meaning::OtherFault => self.findings.other_fault = Some(words(&text[place])),
                Meaning::ApexFallback => self.findings.apex_fallback = true,
                Meaning::Harmless => {}
            }
            previous_end = self.from;
        }
        errors.sort_by_key(|(sign, _)| weight(*sign));
        for (sign, place) in errors.split_off(errors.len().saturating_sub(CLOSE_READS)) {
            self.consider(Error::at(sign, text, place));
        }
        self.from = self.from.max(until);
    }

    /// Of equally telling errors the last wins, since the run survived the earlier ones.
    fn consider(&mut self, error: Error) {
        let rank = |error: &Error| {
            let is_specific = !matches!(error.sign, Sign::Device | Sign::Host | Sign::WorkerDied);
            (weight(error.sign), error.figures.count(), is_specific)
        };
        if self.findings.error.as_ref().map(rank) <= Some(rank(&error)) {
            self.findings.error = Some(error);
        }
    }
}

fn weight(sign: Sign) -> (bool, Kind) {
    (sign.is_proof(), sign.kind())
}

impl Error {
    pub(super) fn at(sign: Sign, text: &[u8], place: Range<usize>) -> Self {
        let after = &text[place.start..text.len().min(place.end + AFTER)];
        let (mut message, mut from) = (after, place.len());
        // A message that was cut off must not borrow the figures of the next.
        while let Some(next) = wordings::find(after, from) {
            from = next.end;
            if wordings::meaning(&after[next.clone()]) != Meaning::Fragment {
                message = &after[..next.start];
                break;
            }
        }
        Self {
            sign,
            figures: Figures::parse(message),
            before: text[place.start.saturating_sub(BEFORE)..place.start].to_vec(),
            after: after.to_vec(),
            wording: words(&text[place]),
        }
    }
}

fn continues((sign, start): &(Sign, Range<usize>), fragment: &Range<usize>) -> bool {
    *sign == Sign::Device && fragment.end <= start.end + AFTER
}

fn words(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(['\r', '\n'], "")
}
