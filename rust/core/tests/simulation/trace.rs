//! Printing decisions and states, for someone who replays a seed.

use rackslice_core::{Decision, NodeId};

use crate::model::Mirror;

fn id(node: Option<NodeId>) -> String {
    node.map_or("-".into(), |node| node.0.to_string())
}

pub fn decision(decision: &Decision) {
    for action in decision.actions() {
        let transfers =
            action.transfers().map(|one| format!("{}:{}>{}", one.rank, id(one.old), id(one.new)));
        let (transfers, gpus) =
            (transfers.collect::<Vec<_>>().join(" "), [action.old_gpus, action.new_gpus]);
        println!(
            "    {:?} by {:?} {} {transfers} {gpus:x?} for {:?}",
            action.kind, action.cause, action.job, action.by
        );
    }
    if let Some(refusal) = decision.refusal() {
        println!("    refused, {:?}: {refusal}", refusal.reason);
    }
}

pub fn state(mirror: &Mirror) {
    println!("at {}: {:?}", mirror.now, mirror.policy);
    for rack in mirror.racks() {
        let nodes = mirror.nodes_in(rack);
        let down = |by_failure| {
            nodes
                .clone()
                .filter(|node| mirror.health[*node].is_down(by_failure))
                .collect::<Vec<_>>()
        };
        let (failed, draining, counts) = (down(true), down(false), mirror.census.racks[rack]);
        let path = mirror.topology.rack_path(rackslice_core::RackId(rack as u32));
        println!("  {path} {nodes:?} failed {failed:?} draining {draining:?} {counts:?}");
    }
    for record in &mirror.jobs {
        let nodes = record.nodes().map(id).collect::<Vec<_>>().join(" ");
        println!("  [{nodes}] {:x} {:?} in {:?}", record.gpus, record.job, record.group);
    }
    println!("  {:?}", mirror.groups);
    let windows =
        mirror.health.iter().enumerate().filter_map(|(at, node)| Some((at, node.window?)));
    println!("  windows {:?}", Vec::from_iter(windows));
}
