//! The fleet's rules. docs/policy.md describes each field.

use crate::error::{Result, check_seconds, ensure};
use crate::topology::MAX_RACK_SIZE;

/// No host may let an evicted job linger for longer, or borrowers would have a say after all.
const MAX_EVICTION_GRACE_S: f64 = 3600.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spares {
    Count(u8),
    Pooled,
    /// Each job gets the reserve that its own stalls would justify.
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standby {
    Count(u32),
    Auto,
}

/// What preemption minimises: the victims' GPUs, or first their priority and then their GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victims {
    Fewest,
    Lowest,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub spares: Spares,
    pub lend: bool,
    pub standby: Standby,
    pub preempt: bool,
    pub victims: Victims,
    pub move_slices: bool,
    pub standby_slice_size: u32,
    pub unavailability: f64,
    pub risk: f64,
    pub eviction_grace_s: f64,
    pub drain_deadline_s: f64,
    pub stall_timeout_s: Option<f64>,
    pub regrow_after_s: f64,
    pub checkpoint_wait_s: f64,
    pub probation_s: f64,
    pub repeat_failures: Option<u32>,
    pub backfill: bool,
    pub defrag: bool,
    pub defrag_max_nodes: Option<u32>,
    pub move_cooldown_s: f64,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            spares: Spares::Count(2),
            lend: true,
            standby: Standby::Count(0),
            preempt: false,
            victims: Victims::Fewest,
            move_slices: true,
            standby_slice_size: 16,
            unavailability: 0.02,
            risk: 0.01,
            eviction_grace_s: 60.0,
            drain_deadline_s: 3600.0,
            stall_timeout_s: None,
            regrow_after_s: 600.0,
            checkpoint_wait_s: 3600.0,
            probation_s: 604_800.0,
            repeat_failures: Some(3),
            backfill: true,
            defrag: false,
            defrag_max_nodes: None,
            move_cooldown_s: 3600.0,
        }
    }
}

impl Policy {
    pub fn check(&self) -> Result<()> {
        let Self { standby_slice_size, unavailability, risk, eviction_grace_s, .. } = *self;
        if let Spares::Count(spares) = self.spares {
            ensure!(
                spares < MAX_RACK_SIZE,
                Invalid,
                "spares must be below {MAX_RACK_SIZE}, not {spares}"
            );
        }
        ensure!(
            (1..=MAX_RACK_SIZE.into()).contains(&standby_slice_size),
            Invalid,
            "standby_slice_size must be from 1 to {MAX_RACK_SIZE}, not {standby_slice_size}"
        );
        ensure!(
            (0.0..=0.5).contains(&unavailability),
            Invalid,
            "unavailability must be from 0 to 0.5, not {unavailability:?}"
        );
        ensure!(risk > 0.0 && risk < 1.0, Invalid, "risk must be between 0 and 1, not {risk:?}");
        ensure!(
            (0.0..=MAX_EVICTION_GRACE_S).contains(&eviction_grace_s),
            Invalid,
            "eviction_grace_s must be from 0 to {MAX_EVICTION_GRACE_S}, not {eviction_grace_s:?}"
        );
        ensure!(
            self.repeat_failures != Some(0),
            Invalid,
            "repeat_failures must be at least 1, not 0"
        );
        check_seconds("drain_deadline_s", self.drain_deadline_s)?;
        check_seconds("stall_timeout_s", self.stall_timeout_s.unwrap_or(0.0))?;
        check_seconds("regrow_after_s", self.regrow_after_s)?;
        check_seconds("checkpoint_wait_s", self.checkpoint_wait_s)?;
        check_seconds("probation_s", self.probation_s)?;
        check_seconds("move_cooldown_s", self.move_cooldown_s)
    }
}
