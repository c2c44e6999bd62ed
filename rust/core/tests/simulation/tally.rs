//! What a run has exercised, so that a batch that tests little cannot pass unnoticed.

use rackslice_core::{ActionKind, Cause, Decision, Reason};

#[derive(Default)]
pub struct Tally {
    pub operations: u64,
    pub errors: u64,
    pub audits: u64,
    pub restores: u64,
    pub actions: Vec<((ActionKind, Cause), u64)>,
    pub refusals: Vec<(Reason, u64)>,
}

fn add<K: PartialEq>(counts: &mut Vec<(K, u64)>, key: K, more: u64) {
    match counts.iter_mut().find(|(known, _)| *known == key) {
        Some((_, count)) => *count += more,
        None => counts.push((key, more)),
    }
}

impl Tally {
    pub fn count(&mut self, decision: &Decision) {
        for action in decision.actions() {
            add(&mut self.actions, (action.kind, action.cause), 1);
        }
        if let Some(refusal) = decision.refusal() {
            add(&mut self.refusals, refusal.reason, 1);
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.operations += other.operations;
        self.errors += other.errors;
        self.audits += other.audits;
        self.restores += other.restores;
        other.actions.into_iter().for_each(|(key, count)| add(&mut self.actions, key, count));
        other.refusals.into_iter().for_each(|(key, count)| add(&mut self.refusals, key, count));
    }

    pub fn print(&self) {
        let Self { operations, errors, audits, restores, .. } = self;
        println!("{operations} operations, {errors} errors, {audits} audits, {restores} restores");
        let actions = self
            .actions
            .iter()
            .map(|((kind, cause), count)| format!("{kind:?} by {cause:?}: {count}"));
        let refusals =
            self.refusals.iter().map(|(reason, count)| format!("refused, {reason:?}: {count}"));
        let mut lines: Vec<_> = actions.chain(refusals).collect();
        lines.sort_unstable();
        println!("  {}", lines.join("\n  "));
    }
}
