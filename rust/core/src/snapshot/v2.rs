//! Format version 2: version 1's fleet, and what has been added to it. These types are frozen too.

use serde::{Deserialize, Serialize};

use super::v1;

#[derive(Serialize, Deserialize)]
pub struct State<'a> {
    /// Its `reservations` and `retries` are empty, and its `cycle_due` is 0.
    #[serde(borrow)]
    pub fleet: v1::State<'a>,
    pub wants_lowest_victims: bool,
    /// For each of the fleet's jobs.
    pub queued_at: Vec<f64>,
    /// For the jobs that avoid nodes or have rejected any, in order.
    pub avoiders: Vec<Avoider<'a>>,
    /// The nodes whose failure leaves no mark.
    pub excused: Vec<u32>,
    pub absent: Vec<Absentee<'a>>,
    /// The policy's `spares` are then 2, and stand for "auto".
    pub has_automatic_spares: bool,
    /// For the jobs that have any of these, in order.
    pub extras: Vec<Extra<'a>>,
    /// By their first members.
    pub groups: Vec<Group<'a>>,
    /// The draining nodes that have a time by which they must be empty.
    pub windows: Vec<(u32, f64)>,
    pub failures: Failures,
    /// `None` wakes every claim, to reserve anew.
    pub waiting: Option<Waiting>,
}

#[derive(Serialize, Deserialize)]
pub struct Avoider<'a> {
    /// The job's.
    pub arrival: u64,
    /// An empty name stands for the nodes of the topology between its two neighbours.
    #[serde(borrow)]
    pub avoid: Option<Vec<&'a str>>,
    /// The nodes that it has rejected and still avoids, each with the time. `None` if it never has.
    pub rejected_at: Option<Vec<(u32, f64)>>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Extra<'a> {
    /// The job's.
    pub arrival: u64,
    pub spares: Option<u8>,
    pub exclusive: bool,
    pub spread_level: Option<&'a str>,
    /// What "auto" knew when it came: a node's failures in a second, and its share of time down.
    pub hazard: Option<(f32, f32)>,
}

#[derive(Serialize, Deserialize)]
pub struct Group<'a> {
    pub name: &'a str,
    /// Their arrivals.
    pub members: Vec<u64>,
    pub within: Option<&'a str>,
    pub spread: Option<&'a str>,
    pub is_started: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Failures {
    pub watched_s: f64,
    pub node_s: f64,
    pub down_s: f64,
    pub count: f64,
    pub is_counted: bool,
}

/// What a load asks for beyond the policy: see `load::Asks`.
#[derive(Default, Serialize, Deserialize)]
pub struct Asks {
    pub spares: [i8; 16],
    pub own: i16,
    pub exclusive: i16,
    pub owners: u32,
}

/// A node that has left the topology.
#[derive(Serialize, Deserialize)]
pub struct Absentee<'a> {
    pub name: &'a str,
    pub failed: bool,
    pub is_excused: bool,
    pub drained_at: Option<f64>,
    pub window: Option<f64>,
    /// Its failures, its streak, and when it was last repaired.
    pub history: Option<(u32, u32, f64)>,
}

/// A claim: its job's arrival, and 0 for stalled, 1 for draining, 2 for shrunk or 3 for queued.
pub type Turn = (u64, u8);

/// By side, protected work first: racks, each 0 for touched, 1 for freed or 2 for enlarged.
pub type Changes = [Vec<(u32, u8)>; 2];

#[derive(Serialize, Deserialize)]
pub struct Waiting {
    pub claims: Vec<Claim>,
    /// Rack by rack, in the order in which they are served.
    pub holds: Vec<Hold>,
    pub woken: Vec<Turn>,
    pub deferred: Vec<Turn>,
    pub changes: Changes,
    pub deferred_changes: Changes,
}

#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub turn: Turn,
    pub since: f64,
    pub period: u8,
    pub is_untried: bool,
    pub is_unplanned: bool,
    /// Its `arrival` is 0.
    pub retry: Option<v1::Retry>,
    pub wake_at: Option<f64>,
    pub untried_slices: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Hold {
    pub rack: u32,
    pub turn: Turn,
    /// 0 for a full slice, 1 for a short last one, 2 for the standby.
    pub part: u8,
    pub home: Option<u32>,
    pub nodes: u8,
    /// 0 for ready, 1 for soon, 2 for recent, 3 for distant, 4 for unknown.
    pub prospect: u8,
    pub until: f64,
    pub first_end: f64,
    pub gpus: u16,
    /// Each is single nodes, gangs' nodes and available nodes.
    pub load: [i16; 3],
    pub kept: [i16; 3],
    pub closed: u128,
    /// The arrival of the job that it is for, and what `load` and `kept` ask for, if anything.
    pub member: u64,
    pub asks: Option<[Asks; 2]>,
}

/// A queued job's wait counts from the snapshot's time, which is the first that is known of it.
impl<'a> From<v1::State<'a>> for State<'a> {
    fn from(fleet: v1::State<'a>) -> Self {
        let queued_at =
            |job: &v1::Job| if job.seats.is_empty() { fleet.now } else { f64::NEG_INFINITY };
        Self {
            wants_lowest_victims: false,
            queued_at: fleet.jobs.iter().map(queued_at).collect(),
            avoiders: Vec::new(),
            excused: Vec::new(),
            absent: Vec::new(),
            has_automatic_spares: false,
            extras: Vec::new(),
            groups: Vec::new(),
            windows: Vec::new(),
            failures: Failures::default(),
            waiting: None,
            fleet,
        }
    }
}
