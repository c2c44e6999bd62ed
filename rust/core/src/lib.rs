//! Every scheduling decision of rackslice. The crate reads no clock, file or socket.
//!
//! Dependencies point one way: `bits` and `names`, `topology`, `index`, `fleet` (who holds what),
//! `call` (one call's changes), `placement`, `clearing` (preemption and defragmentation),
//! `recovery`, `claims` (all that waits), and last the [`Scheduler`] facade with its `snapshot`.
//! Each module's first lines say how it works. docs/policy.md defines the words that users meet,
//! and `fleet` those that only the code uses.
//!
//! ```
//! use rackslice_core::{ActionKind, Job, Policy, Scheduler, Size, Topology};
//!
//! let mut scheduler = Scheduler::new(Topology::nvl72(4, 16)?.into(), Policy::default())?;
//! scheduler.place(&Job::new("pretrain", Size::Nodes(32)))?;
//! let node = scheduler.nodes_of("pretrain")?[3].unwrap();
//! assert_eq!(scheduler.fail(&[node])?.actions()[0].kind, ActionKind::Swap);
//! # Ok::<(), rackslice_core::Error>(())
//! ```

mod action;
mod bits;
mod call;
mod claims;
mod clearing;
mod error;
mod fleet;
mod group;
mod hazard;
mod index;
mod job;
mod load;
mod names;
mod placement;
mod policy;

mod recovery;
mod refusal;
mod risk;
mod scheduler;
mod snapshot;
mod topology;

pub use action::{Action, ActionKind, Cause, Decision, Transfer};
pub use error::{Error, Result};
pub use fleet::ClaimKind;
pub use group::Group;
pub use job::{Job, Scope, Size};
pub use load::MAX_OWN_SPARES;
pub use names::{Name, Names};
pub use policy::{Policy, Spares, Standby, Victims};
pub use refusal::{Reason, Refusal};
pub use scheduler::{
    Claim, DefragPlan, Explanation, JobState, JobStatus, NodeStatus, RackStatus, Scheduler,
};
pub use topology::{
    MAX_GPUS_PER_NODE, MAX_LEVELS, MAX_NODES, MAX_RACK_SIZE, NodeId, RackId, RackSpec, Topology,
    TopologyBuilder, TopologySpec,
};
