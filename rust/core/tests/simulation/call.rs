//! One call to the scheduler, as a value that can be printed and made again on a twin.

use std::sync::Arc;

use rackslice_core::{
    Decision, DefragPlan, Group, Job, Name, Names, NodeId, Policy, Result, Scheduler, Topology,
};

use crate::draw::Layout;

#[derive(Clone, Debug)]
pub enum Call {
    Place(Job),
    Submit(Job),
    PlaceGroup(Group),
    SubmitGroup(Group),
    Release(Name),
    Resize(Name, u32),
    Update(Job),
    Adopt(Job, Vec<Option<NodeId>>, Option<Vec<u8>>),
    Advance(f64),
    Cycle(f64),
    Fail(Vec<NodeId>),
    Repair(Vec<NodeId>),
    Reject(Name, Vec<NodeId>),
    Drain(Vec<NodeId>),
    DrainAt(Vec<NodeId>, f64),
    Undrain(Vec<NodeId>),
    Checkpointed(Name),
    SetPolicy(Policy),
    SetTopology(Reshape),
    Plan(Option<Job>, Option<u32>),
    Apply(Box<DefragPlan>),
    Explain(Job),
    PlanGroup(Group, Option<u32>),
    ExplainGroup(Group),
}

#[derive(Clone)]
pub struct Reshape {
    pub layout: Layout,
    pub topology: Arc<Topology>,
    /// The new number of each old rack that is still there.
    pub racks: Vec<Option<usize>>,
}

impl std::fmt::Debug for Reshape {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.layout.fmt(out)
    }
}

#[derive(Default)]
pub struct Answer {
    pub decision: Decision,
    /// The nodes that `set_topology` took from under jobs.
    pub vanished: Option<Names>,
    pub plan: Option<DefragPlan>,
}

impl Call {
    pub fn make(&self, scheduler: &mut Scheduler) -> Result<Answer> {
        let mut answer = Answer::default();
        match self {
            Self::Place(job) => answer.decision = scheduler.place(job)?,
            Self::Submit(job) => answer.decision = scheduler.submit(job)?,
            Self::PlaceGroup(group) => answer.decision = scheduler.place_group(group)?,
            Self::SubmitGroup(group) => answer.decision = scheduler.submit_group(group)?,
            Self::Release(name) => answer.decision = scheduler.release(name)?,
            Self::Resize(name, nodes) => answer.decision = scheduler.resize(name, *nodes)?,
            Self::Update(job) => answer.decision = scheduler.update(job)?,
            Self::Adopt(job, nodes, gpus) => {
                answer.decision = scheduler.adopt(job, nodes, gpus.as_deref())?;
            }
            Self::Advance(now) => scheduler.advance(*now)?,
            Self::Cycle(now) => answer.decision = scheduler.cycle(*now)?,
            Self::Fail(nodes) => answer.decision = scheduler.fail(nodes)?,
            Self::Repair(nodes) => answer.decision = scheduler.repair(nodes)?,
            Self::Reject(name, nodes) => answer.decision = scheduler.reject(name, nodes)?,
            Self::Drain(nodes) => answer.decision = scheduler.drain(nodes)?,
            Self::DrainAt(nodes, at) => answer.decision = scheduler.drain_at(nodes, *at)?,
            Self::Undrain(nodes) => answer.decision = scheduler.undrain(nodes)?,
            Self::Checkpointed(name) => answer.decision = scheduler.checkpointed(name)?,
            Self::SetPolicy(policy) => answer.decision = scheduler.set_policy(policy.clone())?,
            Self::SetTopology(reshape) => {
                let (decision, vanished) =
                    scheduler.set_topology(reshape.topology.clone(), false)?;
                (answer.decision, answer.vanished) = (decision, Some(vanished));
            }
            Self::Plan(job, most) => {
                answer.plan = Some(scheduler.plan_defrag(job.as_ref(), *most)?);
            }
            Self::Apply(plan) => answer.decision = scheduler.apply(plan)?,
            Self::Explain(job) => drop(scheduler.explain(job)?),
            Self::PlanGroup(group, most) => {
                answer.plan = Some(scheduler.plan_defrag_for_group(group, *most)?);
            }
            Self::ExplainGroup(group) => drop(scheduler.explain_group(group)?),
        }
        Ok(answer)
    }

    pub fn is_read_only(&self) -> bool {
        matches!(
            self,
            Self::Plan(..) | Self::Explain(_) | Self::PlanGroup(..) | Self::ExplainGroup(_)
        )
    }

    /// Whether it applies a plan that admits nothing.
    pub fn is_compaction(&self) -> bool {
        matches!(self, Self::Apply(plan) if plan.job.is_none() && plan.group.is_none())
    }

    /// The job or the group that the call is about.
    pub fn subject(&self) -> Option<&Name> {
        match self {
            Self::Place(job) | Self::Submit(job) | Self::Update(job) | Self::Adopt(job, ..) => {
                Some(&job.name)
            }
            Self::Release(name)
            | Self::Resize(name, _)
            | Self::Reject(name, _)
            | Self::Checkpointed(name) => Some(name),
            Self::PlaceGroup(group) | Self::SubmitGroup(group) => Some(&group.name),
            Self::Apply(plan) => {
                let group = plan.group.as_ref().map(|group| &group.name);
                plan.job.as_ref().map(|job| &job.name).or(group)
            }
            _ => None,
        }
    }
}
