//! Everything that a seed decides: the fleet, the policy, the mix of calls, and each call.

mod calls;
mod jobs;
mod layout;
mod policy;
mod spoil;

use fastrand::Rng;

pub use layout::Layout;
pub use policy::policy;

/// Draws calls in a mix that is itself drawn. Each seed leaves some calls and kinds of job out
/// altogether, which reaches states that an even mix never would.
pub struct Drawer {
    pub rng: Rng,
    /// The fleet's present shape, from which the next is made.
    pub layout: Layout,
    weights: Vec<u32>,
    tastes: jobs::Tastes,
    most_jobs: usize,
    /// Above this share of nodes down, repairs take the place of failures.
    most_down_percent: usize,
    tick_s: f64,
    names: u32,
}

impl Drawer {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let layout = Layout::draw(&mut rng);
        Self {
            weights: calls::weights(&mut rng),
            tastes: jobs::Tastes::draw(&mut rng),
            most_jobs: pick(&mut rng, &[4, 8, 16, 32]) + layout.rack_count() / 2,
            most_down_percent: pick(&mut rng, &[3, 10, 20, 50]),
            tick_s: pick(&mut rng, &[1.0, 100.0, 100.0, 2000.0, 200_000.0]),
            names: 0,
            layout,
            rng,
        }
    }

    /// Draws a new mix, so that one run passes through several regimes.
    pub fn remix(&mut self) {
        self.weights = calls::weights(&mut self.rng);
        self.tastes = jobs::Tastes::draw(&mut self.rng);
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        chance(&mut self.rng, percent)
    }
}

pub fn chance(rng: &mut Rng, percent: u32) -> bool {
    rng.u32(..100) < percent
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}
