//! Plays a step's timelines, in which each task starts once those that it waits for have ended.
//!
//! A pipeline has one for each stage. A stage also waits for what it receives, which is all that
//! makes it idle, whatever its schedule.

use std::collections::{HashMap, VecDeque};

use super::links::Fabric;
use crate::record::{Action, Collective, CollectiveKind, Task};

pub(super) struct Stage<'a> {
    pub timeline: &'a [Task],
    /// What its step would take if it never waited.
    pub computing_seconds: f64,
}

pub(super) struct Played {
    pub seconds: f64,
    /// Of the stage that has most, hidden behind kernels or not.
    pub communication_seconds: f64,
}

/// A task of any stage.
struct Node {
    seconds: f64,
    awaited: usize,
    followers: Vec<usize>,
}

/// `None` if stages would wait for each other for ever.
pub(super) fn play(stages: &[Stage], fabric: &Fabric) -> Option<Played> {
    let (mut nodes, mut edges) = (Vec::new(), Vec::new());
    // The sends and the receives between two stages, each in their order.
    let mut messages = HashMap::<_, [Vec<usize>; 2]>::new();
    let (mut longest, mut communication_seconds) = (0.0, 0.0);
    for (stage, it) in (0..).zip(stages) {
        let (offset, mut communicating) = (nodes.len(), 0.0);
        for Task(action, after) in it.timeline {
            let own = nodes.len();
            edges.extend(after.iter().map(|earlier| (offset + earlier, own)));
            let seconds = match action {
                Action::Compute(share) => f64::from(*share) * it.computing_seconds,
                Action::Communicate(collective) => {
                    if let Some((route, side)) = route(stage, collective) {
                        messages.entry(route).or_default()[side].push(own);
                    }
                    let seconds = fabric.seconds(collective);
                    communicating += seconds;
                    seconds
                }
            };
            nodes.push(Node {
                seconds,
                awaited: 0,
                followers: Vec::new(),
            });
        }
        longest = it.computing_seconds.max(longest);
        communication_seconds = f64::max(communicating, communication_seconds);
    }
    for [sends, receives] in messages.into_values() {
        edges.extend(sends.into_iter().zip(receives));
    }
    for (earlier, later) in edges {
        nodes.get_mut(earlier)?.followers.push(later);
        nodes[later].awaited += 1;
    }
    Some(Played {
        seconds: last_end(nodes)?.max(longest),
        communication_seconds,
    })
}

/// The stages that a message goes from and to, and which of the two `stage` is.
fn route(stage: i32, collective: &Collective) -> Option<((i32, i32), usize)> {
    match collective.kind {
        CollectiveKind::Send(peer) => Some(((stage, stage + peer), 0)),
        CollectiveKind::Receive(peer) => Some(((stage + peer, stage), 1)),
        _ => None,
    }
}

fn last_end(mut nodes: Vec<Node>) -> Option<f64> {
    let mut ready = VecDeque::from_iter((0..nodes.len()).filter(|&at| nodes[at].awaited == 0));
    let (mut starts, mut last) = (vec![0.0; nodes.len()], 0.0);
    while let Some(at) = ready.pop_front() {
        let end = starts[at] + nodes[at].seconds;
        last = end.max(last);
        for follower in std::mem::take(&mut nodes[at].followers) {
            starts[follower] = end.max(starts[follower]);
            nodes[follower].awaited -= 1;
            ready.extend((nodes[follower].awaited == 0).then_some(follower));
        }
    }
    nodes.iter().all(|it| it.awaited == 0).then_some(last)
}
