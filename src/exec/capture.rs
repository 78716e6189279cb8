//! Keeps a bounded part of a process's output, however much it writes.

use std::collections::VecDeque;

use crate::gpu::size::{KIB, human};

const HEAD_BYTES: usize = 256 * KIB as usize;
const TAIL_BYTES: usize = 768 * KIB as usize;

/// Lines that start so are addressed to us, and are kept from anywhere in the output.
const ADDRESSED: &[u8] = b"autotune: ";
const ADDRESSED_LINES: usize = 256;
const ADDRESSED_LINE_BYTES: usize = 256;

#[derive(Default)]
pub struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped_bytes: u64,
    /// The start of the line that is being dropped.
    dropping: Vec<u8>,
    addressed: VecDeque<Vec<u8>>,
}

impl Capture {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        if excess > 0 && self.dropped_bytes == 0 {
            let cut_line = self.head.rsplit(is_line_end).next().unwrap_or_default();
            self.dropping = cut_line[..cut_line.len().min(ADDRESSED_LINE_BYTES)].to_vec();
        }
        self.dropped_bytes += excess as u64;
        for byte in self.tail.drain(..excess) {
            if !is_line_end(&byte) {
                if self.dropping.len() < ADDRESSED_LINE_BYTES {
                    self.dropping.push(byte);
                }
                continue;
            }
            if self.dropping.starts_with(ADDRESSED) {
                if self.addressed.len() == ADDRESSED_LINES {
                    self.addressed.pop_front();
                }
                self.addressed.push_back(self.dropping.clone());
            }
            self.dropping.clear();
        }
    }

    pub fn total_bytes(&self) -> u64 {
        (self.head.len() + self.tail.len()) as u64 + self.dropped_bytes
    }

    /// What came after the first `bytes`, as far as it is kept.
    pub fn since(&self, bytes: u64) -> String {
        let new = self.total_bytes().saturating_sub(bytes) as usize;
        let kept = self
            .head
            .iter()
            .filter(|_| self.dropped_bytes == 0)
            .chain(&self.tail);
        let mut recent = Vec::from_iter(kept.rev().take(new).copied());
        recent.reverse();
        String::from_utf8_lossy_owned(recent)
    }

    pub fn text(&self) -> String {
        let mut bytes = self.head.clone();
        if self.dropped_bytes > 0 {
            // Half of `peak_bytes=1234` would read as a smaller peak.
            let cut_line = bytes.rsplit(is_line_end).next().unwrap_or_default();
            if cut_line.starts_with(ADDRESSED) {
                bytes.truncate(bytes.len() - cut_line.len());
            }
            bytes.extend(format!("\n[{} of output left out]\n", human(self.dropped_bytes)).bytes());
            for line in &self.addressed {
                bytes.extend(line);
                bytes.push(b'\n');
            }
            bytes.extend(&self.dropping);
        }
        bytes.extend(&self.tail);
        String::from_utf8_lossy_owned(bytes)
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_addressed_line_survives_whole_wherever_the_cuts_fall() {
        let line = "autotune: peak_bytes=123456";
        let noise = |bytes: usize| "x".repeat(bytes - 1) + "\n";
        let befores = [10, HEAD_BYTES - 24, HEAD_BYTES - 3, 2 * HEAD_BYTES];
        let afters = [10, TAIL_BYTES - 20, TAIL_BYTES - 3, 2 * TAIL_BYTES];
        for (before, after) in befores.iter().flat_map(|b| afters.map(|a| (*b, a))) {
            let mut capture = Capture::default();
            let output = format!("{}{line}\n{}", noise(before), noise(after));
            output.as_bytes().chunks(4000).for_each(|c| capture.push(c));
            let text = capture.text();
            let kept: Vec<_> = text.lines().filter(|l| l.contains("peak_bytes")).collect();
            assert_eq!(kept, [line], "{before} before, {after} after");
            assert!(text.len() < HEAD_BYTES + TAIL_BYTES + 1000);
            assert_eq!(capture.total_bytes(), output.len() as u64);
        }
    }
}
