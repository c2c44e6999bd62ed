//! Maintenance windows: which nodes are due to go down when, as far as anyone has been told.

use std::collections::BTreeMap;

use rackslice_core::NodeId;
use serde::Deserialize;

#[derive(Debug, Clone, Deserialize)]
pub struct Maintenance {
    pub nodes: Vec<u32>,
    pub announced_s: f64,
    pub window: Window,
}

/// When nodes are down. They must be empty by its start.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub struct Window {
    pub start_s: f64,
    pub end_s: f64,
}

/// What changed at one instant.
#[derive(Default)]
pub(crate) struct News {
    /// Nodes, with their next window if they have one.
    pub notices: Vec<(Vec<NodeId>, Option<Window>)>,
    pub closed: Vec<NodeId>,
    pub reopened: Vec<NodeId>,
}

pub(crate) struct Calendar<'a> {
    plans: &'a [Maintenance],
    /// Each announcement, start and end with its plan. The next one is last.
    events: Vec<(f64, usize)>,
    /// The nodes that any plan names.
    nodes: BTreeMap<u32, Node>,
}

#[derive(Default)]
struct Node {
    /// In order of their starts.
    plans: Vec<usize>,
    next: Option<Window>,
    is_closed: bool,
}

impl<'a> Calendar<'a> {
    pub fn new(plans: &'a [Maintenance]) -> Self {
        let mut order = Vec::from_iter(0..plans.len());
        order.sort_by(|&a, &b| plans[a].window.start_s.total_cmp(&plans[b].window.start_s));
        let (mut events, mut nodes) = (Vec::new(), BTreeMap::<u32, Node>::new());
        for index in order {
            let Maintenance { announced_s, window, .. } = plans[index];
            events.extend([announced_s, window.start_s, window.end_s].map(|time| (time, index)));
            for &node in &plans[index].nodes {
                nodes.entry(node).or_default().plans.push(index);
            }
        }
        events.sort_by(|a, b| b.0.total_cmp(&a.0));
        Self { plans, events, nodes }
    }

    pub fn next_s(&self) -> f64 {
        self.events.last().map_or(f64::INFINITY, |event| event.0)
    }

    /// Windows may overlap: a node's next is the earliest that is announced and has not ended.
    pub fn take_due(&mut self, now: f64) -> News {
        let mut news = News::default();
        while let Some((_, index)) = self.events.pop_if(|event| event.0 <= now) {
            for &id in &self.plans[index].nodes {
                let node = self.nodes.get_mut(&id).expect("every plan's nodes were entered");
                let next = (node.plans.iter().map(|&plan| &self.plans[plan]))
                    .find(|plan| plan.announced_s <= now && now < plan.window.end_s)
                    .map(|plan| plan.window);
                if std::mem::replace(&mut node.next, next) != next {
                    match news.notices.last_mut() {
                        Some((nodes, window)) if *window == next => nodes.push(NodeId(id)),
                        _ => news.notices.push((vec![NodeId(id)], next)),
                    }
                }
                let is_closed = next.is_some_and(|window| window.start_s <= now);
                match (std::mem::replace(&mut node.is_closed, is_closed), is_closed) {
                    (false, true) => news.closed.push(NodeId(id)),
                    (true, false) => news.reopened.push(NodeId(id)),
                    _ => {}
                }
            }
        }
        news
    }
}
