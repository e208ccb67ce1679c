//! The mark that says which releases can read a store.

use super::{LedgerError, Result};

pub const KEY: &str = "format";
pub const FORMAT: &str = "1";

/// In place of a version, while a store is being restored or moved to.
pub const FILLING: &str = "filling";
pub const MOVED: &str = "moved";

pub fn check(mark: &[u8]) -> Result<()> {
    Err(LedgerError::new(match str::from_utf8(mark) {
        Ok(FORMAT) => return Ok(()),
        Ok(FILLING) => "a restore or a move into it has not finished; run that again".into(),
        Ok(MOVED) => "it was moved to PostgreSQL; name that database in `store`".into(),
        _ => format!(
            "it has format {}, and this release reads format {FORMAT}; upgrade effectgate",
            mark.escape_ascii()
        ),
    }))
}
