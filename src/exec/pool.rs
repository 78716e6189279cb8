//! Runs trials side by side, one to a card, and tries again those that were lost.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use super::live_log::LiveLog;
use super::worker::next_attempt;
use super::{Executor, Finished, Interrupt, Job, News, Placement, Runnable};
use crate::record::{Outcome, Reason};

/// Doubles with each attempt.
const FIRST_PAUSE: Duration = Duration::from_millis(100);

struct Task {
    job: Job,
    /// Of its attempts so far.
    outcomes: Vec<Outcome>,
}

impl Task {
    /// For the first run of its next attempt, which the worker takes for the first of all.
    fn reason(&self) -> Reason {
        next_attempt(&self.outcomes).unwrap_or(Reason::First)
    }
}

/// What one worker made of a job.
pub struct Attempt {
    pub job: Job,
    pub finished: Finished,
    /// If not, the pool runs the job again.
    pub is_last: bool,
}

impl Attempt {
    /// A command's log is always kept, and a workload's when it explains a failure.
    pub fn log_to_keep(&self) -> Option<&str> {
        let Finished { report, log } = &self.finished;
        let is_command = !matches!(self.job.work, Runnable::Workload(_));
        (is_command || !report.has_verdict() && !log.is_empty()).then_some(log)
    }
}

/// From the thread that runs a task.
enum Message {
    News(News),
    Ended(Box<(Task, Placement, io::Result<Finished>)>),
}

pub struct Pool<'a> {
    pub executor: Arc<dyn Executor>,
    pub on_news: Box<dyn Fn(News) + 'a>,
    /// The folder in which trials' logs can be read while they run.
    pub live_logs: Option<PathBuf>,
    launcher: Vec<String>,
    on_start: Box<dyn Fn(&Job) + 'a>,
    interrupt: Interrupt,
    slots: usize,
    running: usize,
    waiting: VecDeque<Task>,
    card_count: usize,
    /// In the order in which they fell idle, so that a retry moves on to another card.
    idle_cards: VecDeque<String>,
    sender: Sender<Message>,
    returned: Receiver<Message>,
}

impl<'a> Pool<'a> {
    /// Runs `slots` trials at once, which share the cards of `placement`.
    pub fn new(
        executor: Arc<dyn Executor>,
        placement: Placement,
        slots: usize,
        interrupt: &Interrupt,
        on_start: impl Fn(&Job) + 'a,
    ) -> Self {
        let (sender, returned) = mpsc::channel();
        Self {
            executor,
            on_news: Box::new(drop),
            live_logs: None,
            launcher: placement.launcher,
            on_start: Box::new(on_start),
            interrupt: interrupt.child(),
            slots,
            running: 0,
            waiting: VecDeque::new(),
            card_count: placement.cards.len(),
            idle_cards: placement.cards.into(),
            sender,
            returned,
        }
    }

    pub fn has_room(&self) -> bool {
        self.running + self.waiting.len() < self.slots && !self.interrupt.is_set()
    }

    pub fn add(&mut self, job: Job) {
        self.waiting.push_back(Task {
            job,
            outcomes: Vec::new(),
        });
    }

    /// Stops every trial. [`Pool::next`] still yields those that were running.
    pub fn cancel(&self) {
        self.interrupt.cancel();
    }

    /// Waits for an attempt to end. Gives `None` when there is none left to wait for.
    pub fn next(&mut self) -> io::Result<Option<Attempt>> {
        self.start_what_can()?;
        if self.running == 0 {
            return Ok(None);
        }
        let (mut task, placement, finished) = self.next_to_end();
        self.idle_cards.extend(placement.cards);
        let mut finished = finished?;
        let report = &mut finished.report;
        let first_runs = (report.runs.iter_mut()).filter(|run| run.reason == Reason::First);
        first_runs.for_each(|run| run.reason = task.reason());
        task.outcomes.push(report.outcome);
        let again = next_attempt(&task.outcomes);
        if again.is_some() {
            report.outcome = Outcome::Lost;
        }
        let job = task.job.clone();
        if again.is_some() {
            self.waiting.push_front(task);
        }
        Ok(Some(Attempt {
            job,
            finished,
            is_last: again.is_none(),
        }))
    }

    fn next_to_end(&mut self) -> (Task, Placement, io::Result<Finished>) {
        loop {
            match self.returned.recv().expect("we hold a sender") {
                Message::News(news) => (self.on_news)(news),
                Message::Ended(ended) => {
                    self.running -= 1;
                    return *ended;
                }
            }
        }
    }

    fn start_what_can(&mut self) -> io::Result<()> {
        while let Some(task) = self.waiting.pop_front() {
            // With too few cards it gets them all, and its worker says what is missing.
            let cards = task.job.cards_needed().min(self.card_count);
            if self.interrupt.is_set() || cards > self.idle_cards.len() {
                self.waiting.push_front(task);
                break;
            }
            let placement = Placement {
                launcher: self.launcher.clone(),
                cards: self.idle_cards.drain(..cards).collect(),
            };
            (self.on_start)(&task.job);
            let executor = Arc::clone(&self.executor);
            let (sender, interrupt) = (self.sender.clone(), self.interrupt.clone());
            let is_command = matches!(task.job.work, Runnable::Command(_));
            let folder = self.live_logs.as_deref().filter(|_| is_command);
            let mut log = folder.map(LiveLog::inside);
            thread::Builder::new().spawn(move || {
                if let Some(doublings) = task.outcomes.len().checked_sub(1) {
                    interrupt.pause(FIRST_PAUSE * (1 << doublings));
                }
                let mut tell = |news| match (news, &mut log) {
                    // A disk that is full is reported when the whole log is kept.
                    (News::Printed(text), Some(log)) => drop(log.append(&text)),
                    (News::Running(Reason::First), _) => {
                        drop(sender.send(Message::News(News::Running(task.reason()))));
                    }
                    (news, _) => drop(sender.send(Message::News(news))),
                };
                let finished = executor.run(&task.job, &placement, &interrupt, &mut tell);
                drop(log);
                let _ = sender.send(Message::Ended((task, placement, finished).into()));
            })?;
            self.running += 1;
        }
        Ok(())
    }
}

/// No trial outlives its pool, whatever error ends the search.
impl Drop for Pool<'_> {
    fn drop(&mut self) {
        self.cancel();
        while self.running > 0 {
            let _ = self.next_to_end();
        }
    }
}
