//! Lends the blocking inspection of packs a way to read from the forge.

use std::{
    io::{self, Read},
    sync::Arc,
};

use futures_util::TryStreamExt;
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Broker, access::Access, session::Share};
use crate::{
    dialect::{Lookup, Query},
    effect::{Ancestry, Commit, Contents, Refusal, RepoName, Revision, closing},
    grant::{BranchState, RepoRule},
    pack::{self, Spool, Spooled},
};

pub struct Inspection {
    pub pack: Arc<Spooled>,
    pub state: BranchState,
    pub new: Revision,
    pub base: Option<Revision>,
    pub base_pinned: bool,
}

impl Broker {
    pub(super) fn inspection(
        self: &Arc<Self>,
        access: &Access,
        repo: &RepoRule,
        inspection: Inspection,
    ) -> impl FnOnce() -> Result<Contents, Refusal> + use<> {
        let (broker, key, mut forge) = (self.clone(), repo.key(), Bridge::new(access, repo));
        let rules = repo.push.as_ref().map(|push| push.contents.clone());
        let (service, name) = (repo.service.clone(), repo.name.clone());
        move || {
            let push = pack::Push {
                pack: inspection
                    .pack
                    .file()
                    .ok_or_else(|| Refusal::ambiguous("The push was not spooled."))?,
                scratch: inspection.pack.space(),
                repo: &key,
                old: inspection.state.expected,
                new: inspection.new,
                base: inspection.base,
                base_pinned: inspection.base_pinned,
                floor: inspection.state.floor,
                may_edit: &|path| {
                    rules
                        .as_ref()
                        .is_some_and(|rules| rules.grants_editing(path))
                },
                closes: &|message| closing::find(&service, &name, message),
            };
            pack::inspect(
                &push,
                &mut forge,
                &broker.objects,
                &broker.secrets.scanner(),
                &broker.limits.push,
            )
        }
    }

    /// The pack and the id that a push of this commit would have.
    pub(super) async fn compose(
        self: &Arc<Self>,
        access: &Access,
        repo: &RepoRule,
        commit: &Commit,
        share: &Arc<Share>,
    ) -> Result<(Arc<Spooled>, Revision), Refusal> {
        let (broker, key, mut forge) = (self.clone(), repo.key(), Bridge::new(access, repo));
        let (commit, scratch) = (commit.clone(), share.spool.clone());
        let work = move || {
            let (cache, limits) = (&broker.objects, &broker.limits.push);
            pack::compose(&key, &commit, &mut forge, cache, &scratch, limits)
        };
        let (bytes, id) = share.inspect(work).await?;
        let mut spool = Spool::new(&share.spool);
        spool.write(&bytes).await?;
        Ok((spool.finish(true).await?.into(), id))
    }

    pub(super) fn ancestry(
        self: &Arc<Self>,
        access: &Access,
        repo: &RepoRule,
        tips: pack::Tips,
        share: &Share,
    ) -> impl FnOnce() -> Result<Ancestry, Refusal> + use<> {
        let (broker, key, mut forge) = (self.clone(), repo.key(), Bridge::new(access, repo));
        let scratch = share.spool.clone();
        move || {
            let (cache, limits) = (&broker.objects, &broker.limits.push);
            pack::ancestry(&key, tips, &mut forge, cache, &scratch, limits)
        }
    }

    /// Fetches the trees that a push will be compared with, while the agent is still at work.
    pub(super) fn warm(
        self: &Arc<Self>,
        access: &Access,
        repo: &RepoRule,
        revisions: impl Future<Output = Vec<Revision>> + Send + 'static,
        share: &Arc<Share>,
    ) {
        let (broker, key, mut forge) = (self.clone(), repo.key(), Bridge::new(access, repo));
        let share = share.clone();
        let warming = share.warming.clone();
        let mut work = move |revisions: Vec<Revision>| {
            for revision in revisions {
                let (cache, limits) = (&broker.objects, &broker.limits.push);
                if let Err(error) =
                    pack::warm(&key, revision, &mut forge, cache, &share.spool, limits)
                {
                    tracing::debug!(repo = key, %error, "trees could not be fetched ahead of time");
                }
            }
        };
        tokio::spawn(async move {
            let _turn = warming.acquire().await;
            let revisions = revisions.await;
            tokio::task::spawn_blocking(move || work(revisions)).await
        });
    }
}

pub(super) struct Bridge {
    access: Access,
    repo: RepoName,
    runtime: Handle,
}

impl Bridge {
    fn new(access: &Access, repo: &RepoRule) -> Self {
        Self::to(access, &repo.name)
    }

    pub fn to(access: &Access, repo: &RepoName) -> Self {
        Self {
            access: access.clone(),
            repo: repo.clone(),
            runtime: Handle::current(),
        }
    }

    fn read(&self, query: Query) -> Result<Box<dyn Read + '_>, Refusal> {
        let response = self.runtime.block_on(self.access.stream(query))?;
        if response.status() != StatusCode::OK {
            let forge: &dyn Lookup = &self.access;
            return Err(forge.unusable(&format!("objects of {}", self.repo), response.status()));
        }
        let body = StreamReader::new(
            response
                .into_body()
                .into_data_stream()
                .map_err(io::Error::other),
        );
        Ok(Box::new(SyncIoBridge::new_with_handle(
            body,
            self.runtime.clone(),
        )))
    }
}

impl pack::Forge for Bridge {
    fn capabilities(&mut self) -> Result<Box<dyn Read + '_>, Refusal> {
        let forge: &dyn Lookup = &self.access;
        let query = Query::capabilities(forge.service(), &self.repo);
        let listed = self
            .runtime
            .block_on(forge.body(query, "its git capabilities"))?;
        Ok(Box::new(io::Cursor::new(listed)))
    }

    fn upload_pack(&mut self, request: Vec<u8>) -> Result<Box<dyn Read + '_>, Refusal> {
        self.read(Query::upload_pack(
            self.access.service(),
            &self.repo,
            request,
        ))
    }
}
