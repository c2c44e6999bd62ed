//! What one slice of a job holds.

use smallvec::SmallVec;

use crate::bits::{self, Mask, Words};
use crate::topology::{NodeId, RackId, Topology};

/// One rank's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seat {
    Held(NodeId),
    /// The rank holds nothing, and claims a node's room in `rack`. `was` is the node that the host
    /// still believes it has: it lasts only until an action, in the same call, says otherwise.
    Lost {
        was: Option<NodeId>,
        rack: Option<RackId>,
    },
}

impl Seat {
    pub fn held(self) -> Option<NodeId> {
        match self {
            Self::Held(node) => Some(node),
            Self::Lost { .. } => None,
        }
    }

    /// The node that the host was last told this rank has.
    pub fn shown(self) -> Option<NodeId> {
        match self {
            Self::Held(node) => Some(node),
            Self::Lost { was, .. } => was,
        }
    }

    pub fn rack(self, topology: &Topology) -> Option<RackId> {
        match self {
            Self::Held(node) => Some(topology.rack_of(node)),
            Self::Lost { rack, .. } => rack,
        }
    }
}

pub type Seats = SmallVec<[Seat; 18]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slice {
    /// Whole nodes of one rack, with ranks in the nodes' order. Every slice starts like this.
    Packed { rack: RackId, nodes: Words },
    /// The same after one swap, which then needs no list: node `spare` of the rack is in `position`.
    Swapped { rack: RackId, nodes: Words, spare: u8, position: u8 },
    /// Whole nodes, rank by rank: after more swaps, a loss or an adoption.
    Listed(Box<[Seat]>),
    /// The one rank of a job that asked for GPUs. Bit `i` is GPU `i`.
    Gpus { seat: Seat, gpus: u16 },
}

impl Slice {
    #[inline]
    pub fn packed(rack: RackId, nodes: Mask) -> Self {
        Self::Packed { rack, nodes: Words::of(nodes) }
    }

    /// Stands in for a slice that is set aside for a moment.
    pub fn none() -> Self {
        Self::Listed(Box::default())
    }

    /// The slice of whole nodes with these seats, packed if it can be.
    pub fn of(seats: &[Seat], topology: &Topology) -> Self {
        let ends = seats.first().zip(seats.last());
        if let Some((Seat::Held(first), Seat::Held(last))) = ends
            && topology.rack_of(*first) == topology.rack_of(*last)
            && seats.is_sorted_by(|one, next| one.held() < next.held())
        {
            let rack = topology.rack_of(*first);
            let start = topology.nodes_in(rack).start;
            let held = seats.iter().filter_map(|seat| seat.held());
            return Self::packed(rack, held.fold(0, |mask, node| mask | 1 << (node.0 - start)));
        }
        Self::Listed(seats.into())
    }

    /// The same kind of slice on other seats. A task keeps its GPUs while it shows a node.
    pub fn reseated(&self, seats: &[Seat], topology: &Topology) -> Self {
        match *self {
            Self::Gpus { gpus, .. } => {
                Self::Gpus { seat: seats[0], gpus: seats[0].shown().map_or(0, |_| gpus) }
            }
            _ => Self::of(seats, topology),
        }
    }

    #[inline]
    pub fn len(&self) -> u32 {
        match self {
            Self::Packed { nodes, .. } | Self::Swapped { nodes, .. } => nodes.mask().count_ones(),
            Self::Listed(seats) => seats.len() as u32,
            Self::Gpus { .. } => 1,
        }
    }

    pub fn gpus(&self) -> u16 {
        match self {
            Self::Gpus { gpus, .. } => *gpus,
            _ => 0,
        }
    }

    pub fn seats(&self, topology: &Topology) -> Seats {
        match self {
            Self::Packed { rack, nodes } => {
                let start = topology.nodes_in(*rack).start;
                bits::ones(nodes.mask()).map(|bit| Seat::Held(NodeId(start + bit))).collect()
            }
            &Self::Swapped { rack, nodes, spare, position } => {
                let mut seats = Self::packed(rack, nodes.mask() ^ 1 << spare).seats(topology);
                let spare = NodeId(topology.nodes_in(rack).start + u32::from(spare));
                seats.insert(position.into(), Seat::Held(spare));
                seats
            }
            _ => Seats::from_slice(self.listed()),
        }
    }

    /// The seats that are stored one by one: none for a slice that is a mask.
    #[inline]
    pub fn listed(&self) -> &[Seat] {
        match self {
            Self::Packed { .. } | Self::Swapped { .. } => &[],
            Self::Listed(seats) => seats,
            Self::Gpus { seat, .. } => std::slice::from_ref(seat),
        }
    }

    /// The same slice once the host has been told of the nodes that it lost.
    pub fn as_reported(&self, topology: &Topology) -> Self {
        let forget = |seat| match seat {
            Seat::Lost { rack, .. } => Seat::Lost { was: None, rack },
            held => held,
        };
        self.reseated(&self.seats(topology).into_iter().map(forget).collect::<Seats>(), topology)
    }

    #[inline]
    pub fn is_damaged(&self) -> bool {
        self.listed().iter().any(|seat| seat.held().is_none())
    }

    /// The racks where it holds or claims nodes: one, unless it was adopted split or has none.
    pub fn racks(&self, topology: &Topology) -> SmallVec<[RackId; 2]> {
        if let Self::Packed { rack, .. } | Self::Swapped { rack, .. } = self {
            return SmallVec::from_slice(&[*rack]);
        }
        Self::racks_of(self.listed(), topology)
    }

    pub fn racks_of(seats: &[Seat], topology: &Topology) -> SmallVec<[RackId; 2]> {
        let mut racks = SmallVec::new();
        for rack in seats.iter().filter_map(|seat| seat.rack(topology)) {
            if !racks.contains(&rack) {
                racks.push(rack);
            }
        }
        racks
    }
}
