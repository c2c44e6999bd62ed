//! Bad input: calls with one thing wrong, each of which must be an error.

use rackslice_core::{Group, Job, MAX_NODES, NodeId, Policy, Scope, Size, Spares};

use super::{Drawer, pick};
use crate::call::Call;
use crate::model::Mirror;

const BAD_SECONDS: [f64; 4] = [f64::NAN, -1.0, f64::INFINITY, 1e19];

impl Drawer {
    pub fn bad_call(&mut self, mirror: &Mirror) -> Option<Call> {
        let outside = NodeId(mirror.topology.node_count());
        let two = Job::new("two", Size::Nodes(2));
        let task = Job::new("task", Size::Gpus(1));
        let (first, per_node) = (Some(NodeId(0)), mirror.topology.gpus_per_node());
        Some(match self.rng.u32(..27) {
            0 => Call::Place(self.bad_job(mirror)),
            1 => Call::Submit(self.bad_job(mirror)),
            2 => Call::Plan(Some(self.bad_job(mirror)), None),
            3 => Call::Explain(self.bad_job(mirror)),
            4 => Call::Adopt(self.bad_job(mirror), vec![None], None),
            5 => pick(&mut self.rng, &[Call::Place, Call::Submit])(self.known(mirror)?.job.clone()),
            6 => pick(&mut self.rng, &[Call::Release, Call::Checkpointed])("nobody".into()),
            7 => {
                let job = &self.known(mirror)?.job;
                let nodes = match job.size {
                    Size::Gpus(_) => 1,
                    _ => pick(&mut self.rng, &[job.min_nodes.unwrap_or(1) - 1, MAX_NODES + 1]),
                };
                Call::Resize(job.name.clone(), nodes)
            }
            8 => {
                let now = pick(&mut self.rng, &[f64::NAN, 1e19, mirror.now - 1.0]);
                pick(&mut self.rng, &[Call::Advance, Call::Cycle])(now)
            }
            9 => {
                let calls = [Call::Fail, Call::Repair, Call::Drain, Call::Undrain];
                pick(&mut self.rng, &calls)(vec![NodeId(0), outside])
            }
            10 => Call::SetPolicy(self.bad_policy(mirror.policy.clone())),
            11 => {
                let wrong = [vec![None], vec![None; 3], vec![first; 2], vec![None, Some(outside)]];
                Call::Adopt(two, pick(&mut self.rng, &wrong), None)
            }
            12 => Call::Adopt(two, vec![None; 2], Some(vec![0])),
            13 => {
                let gpus = pick(&mut self.rng, &[vec![], vec![0, 0], vec![0, 1], vec![per_node]]);
                Call::Adopt(task, vec![first], Some(gpus))
            }
            14 => Call::Adopt(Job { size: Size::Gpus(per_node + 1), ..task }, vec![None], None),
            15 => Call::Adopt(two, vec![None, Some(self.known(mirror)?.nodes().last()??)], None),
            16 => {
                let known = self.known(mirror)?;
                let gpu = known.mask().trailing_zeros() as u8;
                Call::Adopt(task, vec![Some(known.nodes().next()??)], Some(vec![gpu]))
            }
            17 => {
                let wide = Job { slice_size: 129, ..Job::new("wide", Size::Nodes(129)) };
                Call::Adopt(wide, vec![None; 129], None)
            }
            18 => Call::Update(if self.rng.bool() { two } else { self.bad_job(mirror) }),
            19 => {
                let mut job = self.known(mirror)?.job.clone();
                match self.rng.u32(..6) {
                    0 => job.size = Size::Nodes(job.ranks() + 1),
                    1 => job.slice_size += 1,
                    2 => job.spread ^= true,
                    3 => job.exclusive ^= true,
                    4 => job.spares = job.spares.xor(Some(1)),
                    _ => job.managed ^= true,
                }
                Call::Update(job)
            }
            20 => Call::Reject("nobody".into(), vec![NodeId(0)]),
            21 => Call::Reject(self.known(mirror)?.job.name.clone(), vec![NodeId(0), outside]),
            // A window may be infinitely far off.
            22 => Call::DrainAt(
                vec![NodeId(0)],
                pick(&mut self.rng, &BAD_SECONDS).clamp(-1.0, f64::MAX),
            ),
            23 => Call::Place(Job { name: self.known(mirror)?.group.clone()?, ..two }),
            24 | 25 => {
                let calls = [Call::PlaceGroup, Call::SubmitGroup, Call::ExplainGroup];
                pick(&mut self.rng, &calls)(self.bad_group(mirror)?)
            }
            _ => {
                let known = self.known(mirror)?;
                let spread = known.job.spread ^ known.seats.is_empty();
                Call::Plan(Some(Job { spread, ..known.job.clone() }), None)
            }
        })
    }

    fn bad_group(&mut self, mirror: &Mirror) -> Option<Group> {
        let mut group = self.group(mirror);
        match self.rng.u32(..8) {
            0 => group.jobs.clear(),
            1 => group.jobs.push(self.bad_job(mirror)),
            2 => group.jobs.push(group.jobs[0].clone()),
            3 => group.jobs.push(self.known(mirror)?.job.clone()),
            4 => group.jobs[0].managed = false,
            5 => group.name = self.known(mirror)?.job.name.clone(),
            6 => group.within = Some("aisle".into()),
            _ => group.spread = Some("aisle".into()),
        }
        Some(group)
    }

    fn bad_job(&mut self, mirror: &Mirror) -> Job {
        let mut job = self.job(mirror);
        let rng = &mut self.rng;
        match rng.u32(..11) {
            0 => job.name = "".into(),
            1 => job.size = pick(rng, &[Size::Nodes(0), Size::Gpus(0), Size::Gpus(17)]),
            2 => job.size = Size::Nodes(pick(rng, &[MAX_NODES + 1, u32::MAX])),
            3 => job.slice_size = pick(rng, &[0, MAX_NODES + 1]),
            4 => job.min_nodes = Some(pick(rng, &[0, job.ranks() + 1])),
            5 => job.duration_s = Some(pick(rng, &BAD_SECONDS)),
            6 => {
                job.scope = Some(Scope { within: Some("aisle".into()), ..Scope::default() }.into())
            }
            7 => {
                job.scope =
                    Some(Scope { avoid: Some(vec!["nothing".into()]), ..Scope::default() }.into())
            }
            8 => job.spares = Some(16),
            9 => {
                job.scope = Some(Scope { spread: Some("aisle".into()), ..Scope::default() }.into())
            }
            _ => {
                let racks = Some(pick(rng, &[vec![], vec!["nowhere".to_owned()]]));
                job.scope = Some(Scope { racks, ..Scope::default() }.into());
            }
        }
        job
    }

    fn bad_policy(&mut self, mut policy: Policy) -> Policy {
        let rng = &mut self.rng;
        let seconds = pick(rng, &BAD_SECONDS);
        match rng.u32(..12) {
            0 => policy.spares = Spares::Count(128),
            1 => policy.standby_slice_size = pick(rng, &[0, 129]),
            2 => policy.unavailability = pick(rng, &[f64::NAN, -0.1, 0.6]),
            3 => policy.risk = pick(rng, &[f64::NAN, 0.0, 1.0]),
            4 => policy.eviction_grace_s = seconds,
            5 => policy.repeat_failures = Some(0),
            6 => policy.drain_deadline_s = seconds,
            7 => policy.stall_timeout_s = Some(seconds),
            8 => policy.regrow_after_s = seconds,
            9 => policy.checkpoint_wait_s = seconds,
            10 => policy.probation_s = seconds,
            _ => policy.move_cooldown_s = seconds,
        }
        policy
    }
}
