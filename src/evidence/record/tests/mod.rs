//! The seal, the rules of a trace, and the records that real ledgers give.

mod ledgers;
mod seal;
mod traces;

use super::RecordKey;

fn new_key() -> RecordKey {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).unwrap();
    RecordKey::new(&seed).unwrap()
}
