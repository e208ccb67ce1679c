//! The library's inspection of whole histories, beside git's own check of the same packs.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use effectgate::effect::{
    Origin, PushLimits, Refusal, Service, ServiceKind, closing, secrets::Scanner,
};
use effectgate::pack::{self, Cache, Forge, Push, SpoolSpace};

use super::repo::{Import, Repo, source_path, timed};
use super::{Comparison, Effort};
use crate::process::output_of;

/// Writes a history, with its sizes divided by a scale.
type Shape = fn(&mut Import, usize) -> Result<()>;

const SHAPES: [(&str, Shape); 4] = [
    ("long history", long_history),
    ("many small files", |import, scale| {
        import.many_files(100_000 / scale)
    }),
    ("edits of a large text", large_text),
    ("random bytes", |import, scale| {
        import.noise((128 << 20) / scale)
    }),
];

pub async fn measure(effort: Effort) -> Result<()> {
    Comparison::print_header("effectgate", "git");
    for (label, shape) in SHAPES {
        let repo = Repo::new().await?;
        repo.import(|import| shape(import, effort.scale)).await?;
        let path = repo.home.path().join("push.pack");
        let pack = repo.git("pack-objects -q --all --stdout --no-reuse-delta --delta-base-offset");
        std::fs::write(&path, output_of(pack).await?)?;
        let tip = String::from_utf8(output_of(repo.git("rev-parse main")).await?)?;

        // In an empty repository, git does not compare each object with a copy that it has.
        let (empty, pack) = (Repo::new().await?, File::open(&path)?);
        let mut times = Comparison::default();
        for round in 0..effort.inspections {
            times.ours.push(inspect(&pack, tip.trim(), &repo)?);
            let mut index = empty.git(&format!("index-pack --strict -o {round}.idx"));
            index.arg(&path);
            times.theirs.push(timed(index).await?);
        }
        times.print(&format!("{label}, {} KiB", pack.metadata()?.len() >> 10));
    }
    Ok(())
}

/// The seconds for all that the broker does with a spooled pack, on a cold cache.
fn inspect(pack: &File, tip: &str, repo: &Repo) -> Result<f64> {
    let limits = PushLimits::default();
    let scanner = Scanner::new([format!("{:040x}", fastrand::u128(..)).into_bytes()]);
    let origin = Origin::parse(true, "forge.example.test")?;
    let service = Service::declared("forge", ServiceKind::Gitea, origin, String::new());
    let name = "acme/app".parse()?;
    let push = Push {
        pack,
        scratch: &Arc::new(SpoolSpace::new(repo.home.path(), u64::MAX)),
        repo: "app",
        old: None,
        new: tip.parse()?,
        base: None,
        base_pinned: false,
        floor: None,
        may_edit: &|_| true,
        closes: &|message| closing::find(&service, &name, message),
    };
    let cache = Cache::new(limits.cache_bytes);
    let start = Instant::now();
    let contents = pack::inspect(&push, &mut NoForge, &cache, &scanner, &limits)?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(
        !contents.changes.is_empty() && contents.surplus.is_empty(),
        "the pack was misread"
    );
    Ok(seconds)
}

fn long_history(import: &mut Import, scale: usize) -> Result<()> {
    let mut files: Vec<_> = (0..1000).map(|_| import.text(300)).collect();
    for _ in 0..5000 / scale {
        import.commit(false)?;
        for _ in 0..3 {
            let index = import.random.usize(..files.len());
            import.edit(&mut files[index]);
            import.file(&source_path(index), &files[index])?;
        }
    }
    Ok(())
}

fn large_text(import: &mut Import, scale: usize) -> Result<()> {
    let mut text = import.text(400_000 / scale);
    (0..10).try_for_each(|_| {
        import.commit(false)?;
        import.edit(&mut text);
        import.file("table.txt", &text)
    })
}

/// A whole history refers to nothing outside its pack.
struct NoForge;

impl Forge for NoForge {
    fn capabilities(&mut self) -> Result<Box<dyn Read + '_>, Refusal> {
        Err(Refusal::ambiguous("The pack is not complete."))
    }

    fn upload_pack(&mut self, _: Vec<u8>) -> Result<Box<dyn Read + '_>, Refusal> {
        self.capabilities()
    }
}
