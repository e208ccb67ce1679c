//! The inspection of a push, from the pack's bytes to its contents.

use std::{fs::File, io::Read, sync::Arc};

use super::{
    Cache, SpoolSpace,
    fault::unreadable,
    graph::Graph,
    history,
    intake::{Blobs, Intake},
    objects::Objects,
    remote::Remote,
    shelf::Span,
    store::Store,
    survey::survey,
    unpack::Unpacker,
};
use crate::effect::{Contents, PushLimits, Refusal, Revision, closing::Closing, secrets::Scanner};

/// How many of a pack's objects are offered to the cache. Git puts the newest first.
const REMEMBERED_OBJECTS: usize = 8192;

/// One branch update and its pack.
#[derive(Clone, Copy)]
pub struct Push<'a> {
    /// Exactly the pack that will be forwarded. Its cursor is neither used nor moved.
    pub pack: &'a File,
    /// The task's room on disk, for what does not fit in memory.
    pub scratch: &'a Arc<SpoolSpace>,
    /// Names the repository to the cache, so it must differ between any two repositories.
    pub repo: &'a str,
    /// The expected revision, already checked.
    pub old: Option<Revision>,
    pub new: Revision,
    /// The base branch's tip, or the pinned commit. `None` only if there is no other branch.
    pub base: Option<Revision>,
    /// Whether a new branch must descend from `base` itself.
    pub base_pinned: bool,
    /// The newest tip of this branch that the task did not push itself.
    pub floor: Option<Revision>,
    /// Whether any edit of this file would pass, so that a merge of its lines needs no check.
    pub may_edit: &'a dyn Fn(&[u8]) -> bool,
    /// The issues that a commit message would close on this forge.
    pub closes: &'a dyn Fn(&[u8]) -> Vec<Closing>,
}

/// Read access to one repository. Both requests carry `Git-Protocol: version=2`, and both give the
/// body of a successful answer.
pub trait Forge {
    /// `GET info/refs?service=git-upload-pack`. The cache remembers what it says.
    fn capabilities(&mut self) -> Result<Box<dyn Read + '_>, Refusal>;

    /// `POST git-upload-pack`.
    fn upload_pack(&mut self, request: Vec<u8>) -> Result<Box<dyn Read + '_>, Refusal>;
}

/// Finds what a push holds. It blocks, and refuses only what it can't read: whether the contents
/// are granted is for `grant::ContentRules` to say.
pub fn inspect(
    push: &Push,
    forge: &mut dyn Forge,
    cache: &Cache,
    scanner: &Scanner,
    limits: &PushLimits,
) -> Result<Contents, Refusal> {
    let hash = push.new.id().kind();
    let mut remote = Remote::new(forge, cache.scope(push.repo), hash, limits, push.scratch);
    let pushed = unpack(push.pack, push.scratch, &mut remote, Blobs::Scan(scanner))?;
    let mut graph = Graph::new(Objects { pushed, remote });
    let history = history::trace(push, &mut graph)?;
    let contents = survey(push, history, &mut graph, scanner)?;
    let Objects { pushed, remote } = &graph.objects;
    remote
        .cache
        .remember(pushed, pushed.ids().take(REMEMBERED_OBJECTS));
    Ok(contents)
}

pub(super) fn unpack<'a>(
    pack: &File,
    scratch: &'a Arc<SpoolSpace>,
    remote: &mut Remote,
    blobs: Blobs,
) -> Result<Store<'a>, Refusal> {
    let size = pack.metadata().map_err(unreadable)?.len();
    let limit = remote.limits.packed_bytes;
    if size > limit {
        return Err(Refusal::too_large(
            "The size of the pack",
            limit,
            "push.packed_bytes",
        ));
    }
    let mut pushed = Store::new(scratch);
    let intake = Intake::new(&mut pushed, blobs, remote.hash, remote.limits);
    let unpacker = Unpacker::read(Span::new(pack, 0..size), intake, scratch)?;
    remote.complete(&unpacker)?;
    unpacker.finish()?;
    Ok(pushed)
}
