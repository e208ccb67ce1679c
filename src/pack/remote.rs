//! Objects from outside the pushed pack: fetched from the forge, or remembered by the cache.

use std::sync::Arc;

use gix_hash::ObjectId;

use super::{
    Forge, SpoolSpace,
    cache::Scope,
    fault::{forge_failed, too_complex, unreadable},
    intake::{Blobs, Intake},
    shelf::{Shelf, Span},
    store::{Loaded, Store},
    unpack::Unpacker,
    wire::{self, Answer, Fetch, Filter},
};
use crate::effect::{Code, PushLimits, Refusal};

const MOST_FETCHES: u32 = 256;

pub struct Remote<'a> {
    forge: &'a mut dyn Forge,
    pub cache: Scope<'a>,
    pub fetched: Store<'a>,
    pub hash: gix_hash::Kind,
    pub limits: &'a PushLimits,
    scratch: &'a Arc<SpoolSpace>,
    fetches: u32,
}

impl<'a> Remote<'a> {
    pub fn new(
        forge: &'a mut dyn Forge,
        cache: Scope<'a>,
        hash: gix_hash::Kind,
        limits: &'a PushLimits,
        scratch: &'a Arc<SpoolSpace>,
    ) -> Self {
        let fetched = Store::new(scratch);
        Self {
            forge,
            cache,
            fetched,
            hash,
            limits,
            scratch,
            fetches: 0,
        }
    }

    /// A tree or commit that is at hand without asking the forge.
    pub fn get(&self, id: ObjectId) -> Result<Option<Loaded>, Refusal> {
        Ok(self
            .fetched
            .load(&id)
            .map_err(unreadable)?
            .or_else(|| self.cache.get(id)))
    }

    pub fn fetch(&mut self, fetch: &Fetch, blobs: Blobs) -> Result<Answer, Refusal> {
        let pack = Shelf::new(self.scratch);
        let answer = self.download(fetch, &pack)?;
        if answer == Answer::Pack {
            let known = self.fetched.ids().len();
            let intake = Intake::new(&mut self.fetched, blobs, self.hash, self.limits);
            unpack(&pack, intake, self.scratch)?;
            self.cache
                .remember(&self.fetched, self.fetched.ids().skip(known));
            self.check_total()?;
        }
        Ok(answer)
    }

    /// Fetches objects by id. `Pack` promises that all of them have come.
    pub fn fetch_objects(
        &mut self,
        wants: &[ObjectId],
        filter: Filter,
        blobs: Blobs,
    ) -> Result<Answer, Refusal> {
        // Git filters out even a wanted object if it first meets it below another wanted tree. So
        // what a pack lists last is asked for first, and what is still left out is asked for again.
        let mut wants: Vec<_> = wants.iter().rev().copied().collect();
        let mut asked = usize::MAX;
        loop {
            wants.retain(|id| self.fetched.get(id).is_none());
            if wants.is_empty() {
                return Ok(Answer::Pack);
            }
            // The depth keeps an id that turns out to be a commit from bringing its history.
            let fetch = Fetch {
                wants: &wants,
                haves: &[],
                depth: Some(1),
                filter,
            };
            if wants.len() == asked || self.fetch(&fetch, blobs)? == Answer::Missing {
                return Ok(Answer::Missing);
            }
            asked = wants.len();
        }
    }

    /// Those of `commits` that are not ancestors of `tips`, or `None` if the forge lacks one.
    pub fn not_behind(
        &mut self,
        commits: &[ObjectId],
        tips: &[ObjectId],
    ) -> Result<Option<Vec<ObjectId>>, Refusal> {
        let fetch = Fetch {
            wants: commits,
            haves: tips,
            depth: None,
            filter: Filter::Nothing,
        };
        let pack = Shelf::new(self.scratch);
        if self.download(&fetch, &pack)? == Answer::Missing {
            return Ok(None);
        }
        let mut sent = Store::new(self.scratch);
        let intake = Intake::new(&mut sent, Blobs::Drop, self.hash, self.limits);
        unpack(&pack, intake, self.scratch)?;
        Ok(Some(
            commits
                .iter()
                .filter(|id| sent.get(id).is_some())
                .copied()
                .collect(),
        ))
    }

    /// Gives a thin pack the delta bases that it leaves out.
    ///
    /// A missing base may also be a delta of the pack that is not resolved yet, and one id that the
    /// forge lacks fails a whole fetch. So a failed batch is halved, keeping the earlier entries.
    pub fn complete(&mut self, unpacker: &Unpacker) -> Result<(), Refusal> {
        let mut missing = unpacker.missing_bases();
        let mut batch = missing.len();
        loop {
            for id in &missing {
                if let Some((kind, content)) = self.fetched.content(id) {
                    unpacker.supply(*id, kind, content)?;
                } else if let Some((kind, content)) = self.cache.get(*id) {
                    unpacker.supply(*id, kind, Span::new(&*content, 0..content.len() as u64))?;
                }
            }
            missing.retain(|id| unpacker.awaits(*id));
            batch = batch.min(missing.len());
            if batch == 0 {
                return Ok(());
            }
            match self.fetch_objects(&missing[..batch], Filter::Nothing, Blobs::Keep)? {
                Answer::Pack => batch *= 2,
                Answer::Missing if batch > 1 => batch /= 2,
                Answer::Missing => drop(missing.remove(0)),
            }
        }
    }

    pub fn forge_filters(&mut self) -> Result<bool, Refusal> {
        self.cache
            .filters(|| wire::offers_filters(self.forge.capabilities()?))
    }

    fn download(&mut self, fetch: &Fetch, pack: &Shelf) -> Result<Answer, Refusal> {
        self.fetches += 1;
        if self.fetches > MOST_FETCHES {
            let refusal = too_complex(format!(
                "it needs over {MOST_FETCHES} fetches from the forge"
            ));
            return Err(refusal.next("git push --no-thin"));
        }
        let request = fetch.encode(self.hash, self.forge_filters()?);
        let answer = self.forge.upload_pack(request);
        answer
            .and_then(|answer| wire::read_answer(answer, self.limits.packed_bytes, pack))
            .inspect_err(|_| self.cache.forget_filters())
    }

    /// Each fetch is bounded by itself. This bounds what they keep together.
    fn check_total(&self) -> Result<(), Refusal> {
        let PushLimits {
            objects,
            expanded_bytes,
            ..
        } = *self.limits;
        if self.fetched.ids().len() > objects as usize || self.fetched.bytes() > expanded_bytes {
            return Err(too_complex("it refers to too much on the forge"));
        }
        Ok(())
    }
}

fn unpack<'a>(
    pack: &'a Shelf,
    intake: Intake<'a, '_>,
    scratch: &'a Arc<SpoolSpace>,
) -> Result<(), Refusal> {
    let outcome = Unpacker::read(Span::new(pack, 0..pack.end()), intake, scratch);
    outcome
        .and_then(Unpacker::finish)
        .map_err(|refusal| match refusal.code {
            Code::AmbiguousRequest => forge_failed("it sent a damaged pack"),
            _ => refusal,
        })
}
