//! Why a request was refused, as counts that also print as a sentence.

use std::fmt;

use crate::names::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    NoCapacity,
    Fragmented,
    NoDomain,
    Standby,
    TooLarge,
    QueuedBehind,
    StalePlan,
    NoPlan,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    /// How many slices the request needs, and how many of them fit.
    pub needed: u32,
    pub fit: u32,
    pub(crate) detail: Detail,
    /// The job at the head of the queue, when that is another.
    pub(crate) behind: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    Slices(Shortfall),
    Sentence(String),
}

/// What each filter removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shortfall {
    pub slice_size: u32,
    pub tail: u32,
    pub within: Option<String>,
    pub spread: Option<String>,
    /// Where its group leaves it to go.
    pub bounds: Option<Box<str>>,
    pub is_exclusive: bool,
    /// The spares that it would have, if the reserve keeps it from any room.
    pub reserve: Option<u8>,
    pub racks_unhealthy: u32,
    pub racks_in_use: u32,
    /// Those that would have the room, but for the nodes that the job avoids.
    pub racks_avoided: u32,
    /// Those that another job has to itself, and those whose maintenance comes too soon.
    pub racks_exclusive: u32,
    pub racks_windowed: u32,
    pub standby: u32,
    pub nodes_free: u32,
}

impl Refusal {
    pub fn new(reason: Reason, needed: u32, fit: u32, sentence: impl Into<String>) -> Self {
        Self { reason, needed, fit, detail: Detail::Sentence(sentence.into()), behind: None }
    }

    fn describe(&self, short: &Shortfall, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { needed, fit, .. } = *self;
        let Shortfall { slice_size, tail, racks_unhealthy, racks_in_use, standby, .. } = *short;
        let word = |count: u32, one, many| if count == 1 { one } else { many };
        write!(out, "needs {needed} {} of {slice_size}", word(needed, "slice", "slices"))?;
        if tail > 0 {
            write!(out, " (the last of {tail})")?;
        }
        if let Some(level) = &short.within {
            write!(out, " in one {level}")?;
        }
        if let Some(level) = &short.spread {
            write!(out, ", one to a {level},")?;
        }
        if let Some(bounds) = &short.bounds {
            write!(out, " {bounds}")?;
        }
        if short.is_exclusive {
            write!(out, " in racks of its own")?;
        }
        write!(out, " and {fit} {}", word(fit, "fits", "fit"))?;

        let mut causes = Vec::new();
        if racks_unhealthy > 0 {
            let have = word(racks_unhealthy, "rack has", "racks have");
            causes.push(format!("{racks_unhealthy} {have} too few healthy nodes"));
        }
        if racks_in_use > 0 {
            let noun = if causes.is_empty() { word(racks_in_use, "rack ", "racks ") } else { "" };
            causes.push(format!("{racks_in_use} {noun}{} in use", word(racks_in_use, "is", "are")));
        }
        if short.racks_avoided > 0 {
            let have = word(short.racks_avoided, "rack has", "racks have");
            causes.push(format!(
                "{} {have} room only with nodes that it avoids",
                short.racks_avoided
            ));
        }
        if short.racks_exclusive > 0 {
            let are = word(short.racks_exclusive, "rack is", "racks are");
            causes.push(format!("{} {are} held by an exclusive job", short.racks_exclusive));
        }
        if short.racks_windowed > 0 {
            let have = word(short.racks_windowed, "rack has", "racks have");
            causes.push(format!(
                "{} {have} a maintenance window before it would end",
                short.racks_windowed
            ));
        }
        match short.reserve {
            Some(spares) if self.reason == Reason::TooLarge => {
                causes.push(format!(
                    "each rack keeps a reserve of {spares} {}",
                    word(spares.into(), "spare", "spares")
                ));
            }
            Some(_) => causes.push("some free nodes are a rack's reserve of spares".into()),
            None => {}
        }
        if standby > 0 {
            let are = word(standby, "slice is", "slices are");
            causes.push(format!("{standby} {are} kept on standby"));
        }
        if !causes.is_empty() {
            write!(out, ": {}", causes.join(", "))?;
        }
        match self.reason {
            Reason::Fragmented => write!(out, "; {} nodes are free, but apart", short.nodes_free),
            Reason::NoDomain => write!(out, "; it would fit across several"),
            Reason::TooLarge => write!(out, "; it would not fit an empty, healthy fleet"),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.detail {
            Detail::Slices(shortfall) => self.describe(shortfall, out)?,
            Detail::Sentence(sentence) => out.write_str(sentence)?,
        }
        match &self.behind {
            Some(head) => write!(out, "; {head:?} is ahead of it in the queue"),
            None => Ok(()),
        }
    }
}
