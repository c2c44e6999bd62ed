//! Jobs that start together.

use std::collections::BTreeSet;

use crate::error::{Result, ensure};
use crate::job::Job;
use crate::names::{Name, check_name};
use crate::topology::Topology;

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: Name,
    pub jobs: Vec<Job>,
    /// The level of which one domain holds all its jobs, and that of which none holds two.
    pub within: Option<String>,
    pub spread: Option<String>,
}

impl Group {
    pub fn new(name: impl Into<Name>, jobs: Vec<Job>) -> Self {
        Self { name: name.into(), jobs, within: None, spread: None }
    }

    /// Checks all that does not depend on a fleet.
    pub fn check(&self) -> Result<()> {
        let name = &self.name;
        check_name("group", name)?;
        ensure!(!self.jobs.is_empty(), Invalid, "group {name:?} has no jobs");
        let mut names = BTreeSet::from([name]);
        for job in &self.jobs {
            job.check()?;
            ensure!(
                names.insert(&job.name),
                Invalid,
                "group {name:?} uses the name {:?} twice",
                job.name
            );
            ensure!(
                job.managed,
                Invalid,
                "group {name:?}: job {:?} is unmanaged, so it cannot be a member",
                job.name
            );
        }
        Ok(())
    }

    /// Checks the group, and that the levels, racks and nodes that it names exist.
    pub(crate) fn check_on(&self, topology: &Topology) -> Result<()> {
        self.check()?;
        for level in self.within.iter().chain(&self.spread) {
            ensure!(
                topology.find_level(level).is_some(),
                Unknown,
                "group {:?}: no level is named {level:?}; the levels are {:?}",
                self.name,
                topology.levels()
            );
        }
        self.jobs.iter().try_for_each(|job| job.check_on(topology))
    }
}
