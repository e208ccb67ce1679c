//! A whole ledger on its way to a backup, from one, or to another store. All of it blocks.
//!
//! A backup is gzip, whose checksum shows a damaged or shortened one. Its first line is a header in
//! JSON, and each other line is a JSON pair of a key and its value in base64.

use std::io::{BufRead, BufReader, BufWriter, Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Approval, Result, Said, Standing, Store, Subject,
    approvals::people,
    clock,
    format::{self, FILLING, FORMAT, MOVED},
    grants,
    records::{Record, Records},
    settle,
    store::{self, Changes, LedgerError, Snapshot},
    writer,
};

/// A row can hold an answer of a mebibyte.
const AT_ONCE: usize = 64;

type Row = (String, Vec<u8>);

#[derive(Serialize, Deserialize)]
struct Header {
    effectgate_backup: String,
    taken_at: Timestamp,
}

/// The store as it is at one instant. Gives the number of records.
pub fn back_up(store: &dyn Store, file: impl Write) -> Result<u64> {
    let snapshot = store.snapshot()?;
    format::check(
        snapshot
            .load(format::KEY)?
            .ok_or_else(no_ledger)?
            .as_slice(),
    )?;
    let mut out = BufWriter::new(GzEncoder::new(file, Compression::fast()));
    let header = Header {
        effectgate_backup: FORMAT.into(),
        taken_at: clock::now(),
    };
    line(&mut out, &header)?;
    let mut count = 0;
    for row in rows(&*snapshot) {
        let (key, value) = row?;
        line(&mut out, &(key, BASE64_STANDARD.encode(value)))?;
        count += 1;
    }
    let encoder = out.into_inner().map_err(LedgerError::new)?;
    encoder.finish().map(|_| count).map_err(LedgerError::new)
}

/// Nothing that happened after the backup is known, so no grant or approval in it stays in force.
/// Gives the number of records, and when the backup was taken.
pub fn restore(file: impl Read, store: &dyn Store) -> Result<(u64, Timestamp)> {
    let damaged = |cause: &dyn std::fmt::Display| {
        LedgerError::new(format!("the backup is damaged, or is no backup: {cause}"))
    };
    let lines = BufReader::new(GzDecoder::new(file)).lines();
    let mut lines = lines.map(|line| line.map_err(|error| damaged(&error)));
    let first = lines.next().transpose()?.unwrap_or_default();
    let header: Header = serde_json::from_str(&first).map_err(|error| damaged(&error))?;
    format::check(header.effectgate_backup.as_bytes())?;
    let rows = lines.map(|line| {
        let (key, value): (String, String) =
            serde_json::from_str(&line?).map_err(|error| damaged(&error))?;
        let value = BASE64_STANDARD.decode(value);
        Ok((key, value.map_err(|error| damaged(&error))?))
    });
    let (count, now) = (fill(store, rows)?, clock::now());
    each(store, |id, standing: Standing, records| {
        if now < standing.expires_at {
            grants::revoke(records, &id.to_owned().into(), now)?;
        }
        Ok(())
    })?;
    let said = Said {
        by: "store restore".into(),
        at: now,
        why: Some("it may have been spent since the backup".into()),
    };
    each(store, |_, approval: Approval, records| {
        let subject = match (approval.request, approval.revision) {
            (_, Some(revision)) => Subject::Revision {
                task: approval.task,
                revision,
            },
            (Some(request), None) => Subject::Request { request },
            (None, None) => return Ok(()),
        };
        people::withdraw(records, &subject, None, &said).map(drop)
    })?;
    mark(store, FORMAT).map(|()| (count, header.taken_at))
}

/// Grants stay in force. `from` is closed for good, so that two brokers can't each spend a budget.
pub fn move_all(from: &dyn Store, to: &dyn Store) -> Result<u64> {
    let snapshot = from.snapshot()?;
    match snapshot.load(format::KEY)?.ok_or_else(no_ledger)? {
        // An earlier move may have been stopped between its last two steps.
        state
            if state == MOVED.as_bytes()
                && state_of(to)?.as_deref() == Some(FILLING.as_bytes()) => {}
        state => format::check(&state)?,
    }
    let count = fill(to, rows(&*snapshot))?;
    mark(from, MOVED)?;
    mark(to, FORMAT).map(|()| count)
}

/// Whether a broker has ever used it, or a restore has begun.
pub fn is_used(store: &dyn Store) -> Result<bool> {
    Ok(state_of(store)?.is_some())
}

/// No broker opens the store until it is marked whole. What was in flight becomes unknown.
fn fill(store: &dyn Store, mut source: impl Iterator<Item = Result<Row>>) -> Result<u64> {
    let snapshot = store.snapshot()?;
    let is_half_filled = snapshot.load(format::KEY)?.as_deref() == Some(FILLING.as_bytes());
    if !is_half_filled && rows(&*snapshot).next().transpose()?.is_some() {
        return Err(LedgerError::new(
            "the store holds a ledger already; use a new database, or move ledger.redb aside",
        ));
    }
    mark(store, FILLING)?;
    let mut left_over = rows(&*snapshot).map(|row| row.map(|(key, _)| (key, None)));
    while save(store, left_over.by_ref())? > 0 {}
    drop(left_over);
    drop(snapshot);
    let mut count = 0;
    loop {
        let some = source
            .by_ref()
            .map(|row| row.map(|(key, value)| (key, Some(value))));
        match save(store, some)? {
            0 => break,
            saved => count += saved as u64,
        }
    }
    apply(store, |records| {
        settle::recover(records, None, clock::now())
    })
    .map(|()| count)
}

fn save(
    store: &dyn Store,
    mut source: impl Iterator<Item = Result<(String, Option<Vec<u8>>)>>,
) -> Result<usize> {
    const MOST_ROWS: usize = 256;
    let mut changes = Changes::new();
    while changes.len() < MOST_ROWS
        && store::bytes_in(&changes) < store::ENOUGH_BYTES
        && let Some((key, value)) = source.next().transpose()?
    {
        changes.insert(key, value);
    }
    store
        .transact(&mut |_| changes.clone())
        .map(|()| changes.len())
}

/// Every row but the format's mark, from the last key to the first.
fn rows(snapshot: &dyn Snapshot) -> impl Iterator<Item = Result<Row>> {
    between(snapshot, String::new())
        .filter(|row| !matches!(row, Ok((key, _)) if key == format::KEY))
}

fn between(snapshot: &dyn Snapshot, prefix: String) -> impl Iterator<Item = Result<Row>> {
    let mut end = Some(format!("{prefix}{}", char::MAX));
    let pages = std::iter::from_fn(move || {
        Some(match snapshot.last(&prefix, &end.take()?, AT_ONCE) {
            Ok(page) => {
                end = page.last().map(|(key, _)| key.clone());
                page.into_iter().map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        })
    });
    pages.flatten()
}

/// Runs `change` on each record of one table, with the rest of its key.
fn each<R: Record>(
    store: &dyn Store,
    change: impl Fn(&str, R, &mut Records<'_>) -> Result<()>,
) -> Result<()> {
    let (snapshot, prefix) = (store.snapshot()?, format!("{}/", R::TABLE));
    let mut all = between(&*snapshot, prefix.clone()).peekable();
    while all.peek().is_some() {
        let some: Vec<Row> = all.by_ref().take(AT_ONCE).collect::<Result<_>>()?;
        apply(store, |records| {
            (some.iter()).try_for_each(|(key, value)| {
                change(&key[prefix.len()..], R::decode(value)?, records)
            })
        })?;
    }
    Ok(())
}

fn apply(store: &dyn Store, transition: impl Fn(&mut Records<'_>) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    store.transact(&mut |snapshot| {
        let mut changes = Changes::new();
        outcome = writer::step(snapshot, &mut changes, &transition);
        changes
    })?;
    outcome
}

fn state_of(store: &dyn Store) -> Result<Option<Vec<u8>>> {
    store.snapshot()?.load(format::KEY)
}

fn mark(store: &dyn Store, state: &str) -> Result<()> {
    store.transact(&mut |_| [(format::KEY.into(), Some(state.into()))].into())
}

fn line(out: &mut impl Write, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *out, value).map_err(LedgerError::new)?;
    out.write_all(b"\n").map_err(LedgerError::new)
}

fn no_ledger() -> LedgerError {
    LedgerError::new("no broker has used this store")
}
