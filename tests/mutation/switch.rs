//! Added to the copy of the core. `MUTANT=7` turns mutant 7 on. `MUTANT=0` turns none on, and
//! writes a mutant's number to the file `REACHED` whenever its count of visits has doubled.

use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static ACTIVE: AtomicU32 = AtomicU32::new(0);
static VISITS: [AtomicU32; 1 << 14] = [const { AtomicU32::new(0) }; 1 << 14];
static REACHED: OnceLock<std::fs::File> = OnceLock::new();

#[inline(always)]
pub fn on(id: u32) -> bool {
    let active = ACTIVE.load(Relaxed);
    if active == 0 { look_up(id) } else { active == id }
}

/// A condition that its mutant makes constant. It counts as a visit only if that changes it.
#[inline(always)]
pub fn fix(id: u32, constant: bool, value: bool) -> bool {
    value ^ (value != constant && on(id))
}

/// Remembers nothing while `MUTANT` is unset, so that a forked child can still choose.
#[cold]
fn look_up(id: u32) -> bool {
    if REACHED.get().is_none() {
        let Ok(chosen) = std::env::var("MUTANT") else { return false };
        if chosen != "0" {
            ACTIVE.store(chosen.parse().unwrap(), Relaxed);
            return on(id);
        }
    }
    let open = || std::fs::File::options().append(true).open(std::env::var("REACHED").unwrap());
    let mut file = REACHED.get_or_init(|| open().unwrap());
    if (VISITS[id as usize].fetch_add(1, Relaxed) + 1).is_power_of_two() {
        file.write_all(format!("{id}\n").as_bytes()).unwrap();
    }
    false
}
