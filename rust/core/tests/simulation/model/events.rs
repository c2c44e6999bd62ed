//! What a call itself tells the host, before any action.

use std::sync::Arc;

use rackslice_core::{Job, Names, NodeId, RackId, Size};

use super::avoided::Rejection;
use super::{Health, Mirror, REPEAT_WINDOW_S, Record};
use crate::call::{Answer, Call, Reshape};

impl Mirror {
    /// For a call that was not refused.
    pub fn hear(&mut self, call: &Call, answer: &Answer) {
        let now = self.now;
        let jobs = &self.jobs;
        self.rejections.retain(|it| jobs.iter().any(|record| record.job.name == it.job));
        self.groups.retain(|name, _| jobs.iter().any(|record| record.group.as_ref() == Some(name)));
        let at = call.subject().and_then(|name| self.position(name));
        match (call, at) {
            (Call::Place(job) | Call::Adopt(job, ..), None) => {
                self.jobs.push(Record::new(job.clone()))
            }
            (Call::PlaceGroup(group), _) => self.add_group(group, false),
            (Call::SubmitGroup(group), _) => self.add_group(group, true),
            (Call::Apply(plan), None) => match &plan.group {
                Some(group) if !self.groups.contains_key(&group.name) => {
                    self.add_group(group, false)
                }
                _ => self.jobs.extend(plan.job.clone().map(Record::new)),
            },
            (Call::Submit(job), _) => {
                self.jobs.push(Record {
                    submitted: true,
                    queued_at: now,
                    ..Record::new(job.clone())
                });
            }
            (Call::Checkpointed(_), Some(at)) if !self.jobs[at].is_queued() => {
                self.jobs[at].saved_at = now;
            }
            (Call::Advance(now), _) => self.advance(*now),
            (Call::Cycle(now), _) => {
                self.advance(*now);
                self.jobs.iter_mut().for_each(|record| record.is_newly_seated = false);
            }
            _ => {
                self.change(call, answer, at);
                self.recount();
            }
        }
    }

    fn advance(&mut self, now: f64) {
        self.now = now;
        self.rejections.retain(|it| now < it.time + self.policy.probation_s);
    }

    fn reject(&mut self, at: usize, nodes: &[NodeId]) {
        let record = &mut self.jobs[at];
        for &node in nodes {
            let seats = record.seats.iter_mut().filter(|seat| seat.node == Some(node));
            seats.for_each(|seat| seat.is_rejected = record.job.managed);
            record.has_rejected = true;
            let (job, node) = (record.job.name.clone(), node.0 as usize);
            self.rejections.retain(|it| (&it.job, it.node) != (&job, node));
            self.rejections.push(Rejection { job, node, time: self.now });
        }
    }

    fn change(&mut self, call: &Call, answer: &Answer, at: Option<usize>) {
        let now = self.now;
        if let Call::Repair(nodes) = call {
            self.rejections.retain(|it| !nodes.contains(&NodeId(it.node as u32)));
        }
        let deadline_s = self.policy.drain_deadline_s;
        let mut each = |nodes: &[NodeId], change: &dyn Fn(&mut Health)| {
            nodes.iter().for_each(|node| change(&mut self.health[node.0 as usize]));
        };
        match (call, at) {
            (Call::Fail(nodes), _) => nodes.iter().for_each(|node| self.fail(node.0 as usize)),
            (Call::Repair(nodes), _) => each(nodes, &|node| {
                if node.failed && !node.is_excused {
                    node.repaired_at = Some(now);
                }
                (node.failed, node.is_excused) = (false, false);
            }),
            (Call::Reject(_, nodes), Some(at)) => self.reject(at, nodes),
            (Call::Drain(nodes), _) => each(nodes, &|node| {
                let by_window = node.window.take().map(|at| (at - deadline_s).min(now));
                node.drained_at = by_window.or(node.drained_at).or(Some(now));
            }),
            (Call::DrainAt(nodes, at), _) => each(nodes, &|node| {
                (node.drained_at, node.window) = (node.drained_at.or(Some(now)), Some(*at));
            }),
            (Call::Release(name), None) => {
                self.jobs.retain(|it| !it.is_queued() || it.group.as_ref() != Some(name))
            }
            (Call::Undrain(nodes), _) => {
                each(nodes, &|node| (node.drained_at, node.window) = (None, None))
            }
            (Call::Release(_), Some(at)) if self.jobs[at].is_queued() => drop(self.jobs.remove(at)),
            (Call::Resize(_, nodes), Some(at)) => self.set_nodes(at, *nodes),
            (Call::Update(job), Some(at)) => self.jobs[at].set_job(job.clone()),
            (Call::SetPolicy(policy), _) => {
                self.policy = policy.clone();
                self.compile_policy();
            }
            (Call::SetTopology(reshape), _) => {
                self.reshape(reshape, answer.vanished.as_ref().unwrap())
            }
            _ => {}
        }
    }

    fn fail(&mut self, at: usize) {
        let node = &mut self.health[at];
        if std::mem::replace(&mut node.failed, true) {
            return;
        }
        node.is_excused = node.drained_at.is_some()
            && node.window.is_none_or(|time| time <= self.now)
            && self.census.nodes[at].shown == 0;
        if !node.is_excused {
            let repeats = node.was_repaired_within(REPEAT_WINDOW_S, self.now);
            node.streak = if repeats { node.streak + 1 } else { 1 };
            node.failures += 1;
        }
    }

    pub fn set_nodes(&mut self, at: usize, nodes: u32) {
        let record = &mut self.jobs[at];
        record.set_job(Job { size: Size::Nodes(nodes), ..record.job.clone() });
    }

    /// Nodes are known by name. Those that vanished are numbered on from the new topology's last.
    fn reshape(&mut self, reshape: &Reshape, vanished: &Names) {
        let old = std::mem::replace(&mut self.topology, reshape.topology.clone());
        let new = &reshape.topology;
        let absent = Arc::make_mut(&mut self.absent);
        let names = (0..old.node_count()).map(|node| old.node_name(NodeId(node)).to_owned());
        absent.extend(names.zip(self.health.iter().copied()));
        let health = |node| absent.remove(new.node_name(NodeId(node))).unwrap_or_default();
        self.health = (0..new.node_count()).map(health).collect();
        self.rejections.retain_mut(|it| {
            let node = new.node_id(old.node_name(NodeId(it.node as u32)));
            node.map(|node| it.node = node.0 as usize).is_ok()
        });
        let mut gone = vanished.iter().zip(new.node_count()..);
        let (before, after) = (old.levels(), new.levels());
        let rename = |level: &mut Option<String>| {
            let renamed = before.iter().zip(after).find(|(from, to)| {
                level.as_ref() == Some(from) && !after.contains(from) && !before.contains(to)
            });
            if let Some((_, to)) = renamed.filter(|_| before.len() == after.len()) {
                *level = Some(to.clone());
            }
        };
        for roster in self.groups.values_mut() {
            rename(&mut roster.within);
            rename(&mut roster.spread);
        }
        for record in &mut self.jobs {
            if let Some(scope) = record.job.scope.as_mut().map(Arc::make_mut) {
                for path in scope.racks.iter_mut().flatten() {
                    if let Some(rack) =
                        old.find_rack(path).and_then(|id| reshape.racks[id.0 as usize])
                    {
                        *path = new.rack_path(RackId(rack as u32)).into();
                    }
                }
                rename(&mut scope.within);
                rename(&mut scope.spread);
            }
            for seat in &mut record.seats {
                seat.home = seat.home.and_then(|rack| reshape.racks[rack]);
                let Some(name) = seat.node.map(|node| old.node_name(node)) else { continue };
                if let Ok(node) = new.node_id(name) {
                    seat.node = Some(node);
                    if !record.job.managed {
                        seat.home = Some(new.rack_of(node).0 as usize);
                    }
                } else {
                    let (listed, id) = gone.next().expect("a vanished node is not listed");
                    assert_eq!(listed, name, "the wrong node is said to have vanished");
                    seat.node = Some(NodeId(id));
                }
            }
        }
        self.compile_policy();
    }
}
