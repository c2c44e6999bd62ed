//! The whole state as versioned, checksummed bytes. docs/api.md gives the promise.
//!
//! The header is little-endian: `RKSLSNAP`, the format version in 4 bytes, the body's length in 8,
//! and its CRC-32 in 4. The body is the `State` of `v2` in the postcard encoding. It holds no
//! index: those are rebuilt on load.
//!
//! A released version's types are frozen. A change to the state adds new ones beside them, a
//! migration, and a fixture.

mod load;
mod save;
mod v1;
mod v2;
mod waiting;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, ensure};
use crate::scheduler::Scheduler;
use crate::topology::Topology;

const STATE_VERSION: u32 = 2;
const TOPOLOGY_VERSION: u32 = 1;
const STATE_MAGIC: &[u8; 8] = b"RKSLSNAP";
const TOPOLOGY_MAGIC: &[u8; 8] = b"RKSLTOPO";
/// The magic, the version, the body's length and its CRC-32.
const HEADER_BYTES: usize = 8 + 4 + 8 + 4;

impl Scheduler {
    /// Equal states give equal bytes.
    pub fn snapshot(&self) -> Vec<u8> {
        seal(STATE_MAGIC, STATE_VERSION, &save::state(self))
    }

    /// Checks every value, and audits the result.
    pub fn restore(bytes: &[u8]) -> Result<Self> {
        let state = match open(STATE_MAGIC, STATE_VERSION, bytes)? {
            (1, body) => decode::<v1::State>(body)?.into(),
            (_, body) => decode(body)?,
        };
        load::state(state).map_err(unsound)
    }
}

impl Topology {
    pub fn to_bytes(&self) -> Vec<u8> {
        seal(TOPOLOGY_MAGIC, TOPOLOGY_VERSION, &save::topology(self))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        load::topology(decode(open(TOPOLOGY_MAGIC, TOPOLOGY_VERSION, bytes)?.1)?).map_err(unsound)
    }
}

fn unsound(error: Error) -> Error {
    Error::Snapshot(format!("the snapshot holds an impossible state: {error}"))
}

fn seal(magic: &[u8; 8], version: u32, body: &impl Serialize) -> Vec<u8> {
    let mut bytes =
        postcard::to_extend(body, vec![0; HEADER_BYTES]).expect("a vector takes any bytes");
    let (header, body) = bytes.split_at_mut(HEADER_BYTES);
    let (length, checksum) = (body.len() as u64, crc32fast::hash(body));
    header.copy_from_slice(
        &[&magic[..], &version.to_le_bytes(), &length.to_le_bytes(), &checksum.to_le_bytes()]
            .concat(),
    );
    bytes
}

/// The version and the body.
fn open<'a>(magic: &[u8; 8], newest: u32, bytes: &'a [u8]) -> Result<(u64, &'a [u8])> {
    let is_ours =
        !bytes.is_empty() && bytes.iter().zip(magic).all(|(found, wanted)| found == wanted);
    ensure!(is_ours, Snapshot, "these {} bytes are not a rackslice snapshot", bytes.len());
    ensure!(
        bytes.len() >= HEADER_BYTES,
        Snapshot,
        "the snapshot is truncated: it has only {} bytes",
        bytes.len()
    );
    let (header, body) = bytes.split_at(HEADER_BYTES);
    let number =
        |field: &[u8]| field.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte));
    let (version, length, checksum) =
        (number(&header[8..12]), number(&header[12..20]), number(&header[20..]));
    ensure!(
        version <= newest.into(),
        Snapshot,
        "the snapshot has format version {version}, and this rackslice reads up to {newest}: upgrade it"
    );
    let found = body.len() as u64;
    ensure!(
        found >= length,
        Snapshot,
        "the snapshot is truncated: it has {found} of its {length} bytes"
    );
    ensure!(
        found == length,
        Snapshot,
        "the snapshot is damaged: {} bytes follow its end",
        found - length
    );
    ensure!(
        version > 0 && checksum == crc32fast::hash(body).into(),
        Snapshot,
        "the snapshot is damaged: its checksum does not match"
    );
    Ok((version, body))
}

fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    match postcard::take_from_bytes(body) {
        Ok((value, [])) => Ok(value),
        Ok(_) => Err(Error::Snapshot("the snapshot is damaged: its body ends early".into())),
        Err(error) => Err(Error::Snapshot(format!("the snapshot is damaged: {error}"))),
    }
}
