//! On random histories, the inspection agrees with git.

use std::{collections::BTreeSet, fmt::Write, sync::Arc};

use fastrand::Rng;

use super::fixture::{Fixture, file_of, scratch};
use crate::{
    effect::{Action, Code, secrets::Scanner},
    pack::{
        SpoolSpace, graph::Graph, inspect::unpack, objects::Objects, remote::Remote, store::Store,
    },
};

const COMMITS: usize = 16;

/// A `git fast-import` stream of commits `c0`, `c1` and so on, with dates in no order.
fn history(random: &mut Rng, merges: bool) -> String {
    let mut stream = String::new();
    let text: String = (0..60).map(|line| format!("line {line}\n")).collect();
    for at in 0..COMMITS {
        let time = random.u32(1000..1005);
        writeln!(stream, "commit refs/tags/c{at}\nmark :{}", at + 1).unwrap();
        writeln!(
            stream,
            "committer Agent <agent@example.com> {time} +0000\ndata 3\n{at:03}"
        )
        .unwrap();
        if at > 0 {
            let parent = random.usize(at.saturating_sub(3)..at);
            writeln!(stream, "from :{}", parent + 1).unwrap();
            let other = random.usize(0..at);
            if merges && other != parent && random.bool() {
                writeln!(stream, "merge :{}", other + 1).unwrap();
            }
        }
        for _ in 0..random.usize(0..6) {
            let depth = random.usize(1..4);
            let names: Vec<_> = (0..depth)
                .map(|_| ["a", "a.b", "a0", "é"][random.usize(0..4)])
                .collect();
            let path = names.join("/");
            let content = format!("{text}{}", random.u8(0..9));
            let data = format!("inline {path}\ndata {}\n{content}", content.len());
            match random.u8(0..8) {
                0 | 1 => writeln!(stream, "D {path}"),
                2 => writeln!(stream, "M 160000 {} {path}", "7".repeat(40)),
                3 => writeln!(stream, "M 120000 {data}"),
                4 => writeln!(stream, "M 100755 {data}"),
                _ => writeln!(stream, "M 100644 {data}"),
            }
            .unwrap();
        }
    }
    stream
}

fn set_up(seed: u64, merges: bool) -> (Fixture, Vec<u8>) {
    let mut random = Rng::with_seed(seed);
    let mut repo = Fixture::empty("sha1");
    repo.forge.filters = random.bool();
    repo.run(
        "git fast-import --quiet",
        history(&mut random, merges).as_bytes(),
    );
    let (base, last) = (random.usize(0..COMMITS / 2), COMMITS - 1);
    repo.sh(&format!(
        "git update-ref HEAD c{last}; git push -q origin c{base}:refs/heads/main"
    ));
    let options = [
        "",
        "--delta-base-offset",
        "--thin",
        "--thin --delta-base-offset",
    ];
    // A client that knows only an older base sends more.
    let known = if random.bool() { "origin/main" } else { "c0" };
    let options = options[random.usize(0..4)];
    let script =
        format!("printf 'HEAD\\n^{known}\\n' | git pack-objects -q --revs --stdout {options}");
    let pack = repo.run(&script, b"");
    (repo, pack)
}

fn lines(text: &str) -> BTreeSet<String> {
    text.lines()
        .filter(|line| !line.is_empty())
        .map(str::to_owned)
        .collect()
}

#[test]
fn changed_paths_equal_gits() {
    for seed in 0..24 {
        let (mut repo, pack) = set_up(seed, false);
        let contents = repo.inspect(&pack).unwrap();
        let ours = contents.changes.iter().map(|change| {
            let letter = match change.action {
                Action::Add => 'A',
                Action::Modify => 'M',
                Action::Delete => 'D',
            };
            format!(
                "{letter}\t{}",
                String::from_utf8_lossy(change.path.as_bytes())
            )
        });
        let log = "git -c core.quotePath=false log --format= --name-status --no-renames origin/main..HEAD";
        let gits = repo.sh(log).replace("T\t", "M\t");
        assert_eq!(ours.collect::<BTreeSet<_>>(), lines(&gits), "seed {seed}");
    }
}

#[test]
fn objects_and_new_commits_equal_gits() {
    for seed in 0..24 {
        let (mut repo, pack) = set_up(seed, true);
        let contents = repo.inspect(&pack).unwrap();
        let commits: BTreeSet<_> = contents
            .commits
            .iter()
            .map(|commit| commit.id.to_string())
            .collect();
        let gits =
            &lines(&repo.sh("git rev-list HEAD")) - &lines(&repo.sh("git rev-list origin/main"));
        assert_eq!(commits, gits, "seed {seed}");
        assert!(
            contents.strays.is_empty() && contents.surplus.is_empty(),
            "seed {seed}"
        );

        // The bases that complete a thin pack are appended, so they have the last offsets.
        let count = u32::from_be_bytes(pack[8..12].try_into().unwrap());
        let script = format!(
            "git index-pack --strict --fix-thin --stdin ../in.pack >&2
             git show-index < ../in.idx | sort -n | head -n {count} | cut -d' ' -f2"
        );
        let gits = String::from_utf8(repo.run(&script, &pack)).unwrap();
        assert_eq!(object_ids(&mut repo, &pack), lines(&gits), "seed {seed}");
    }
}

#[test]
fn merge_bases_equal_gits() {
    for seed in 0..8 {
        let (mut repo, _) = set_up(seed, true);
        repo.sh("git push -q origin --tags");
        let ids = repo.sh(&format!(
            "for i in $(seq 8 {}); do git rev-parse c$i; done",
            COMMITS - 1
        ));
        let ids: Vec<&str> = ids.lines().collect();
        for pair in ids.windows(2) {
            let gits = lines(&repo.sh(&format!("git merge-base --all {} {}", pair[0], pair[1])));
            let scratch = scratch(u64::MAX);
            let mut graph = Graph::new(Objects {
                pushed: Store::new(&scratch),
                remote: remote(&mut repo, &scratch),
            });
            let bases = graph.merge_bases(&[pair[0].parse().unwrap()], &[pair[1].parse().unwrap()]);
            let ours: BTreeSet<_> = bases.unwrap().iter().map(ToString::to_string).collect();
            assert_eq!(ours, gits, "seed {seed}");
        }
    }
}

#[test]
fn line_merges_equal_gits() {
    let mut clean = 0;
    for seed in 0..16 {
        let mut random = Rng::with_seed(seed);
        let line = |random: &mut Rng| ["{", "}", "", "a", "b", "c", "d"][random.usize(0..7)];
        let base: Vec<_> = (0..60).map(|_| line(&mut random)).collect();
        let mut edited = || {
            let mut lines = base.clone();
            for _ in 0..3 {
                let at = random.usize(0..lines.len() - 2);
                let new = vec![line(&mut random); random.usize(0..3)];
                lines.splice(at..at + random.usize(0..3), new);
            }
            lines.join("\n")
        };
        let mut repo = Fixture::empty("sha1");
        repo.run("cat > f; save", base.join("\n").as_bytes());
        repo.run("git checkout -qb task; cat > f; save", edited().as_bytes());
        repo.accept();
        repo.advance_main(&format!("printf %s '{}' > f; save", edited()));
        if repo
            .sh("git merge -q main >&2 || { save; echo conflict; }")
            .is_empty()
        {
            clean += 1;
            repo.passes();
        } else {
            repo.refuses(Code::PathNotGranted, "not a clean merge");
        }
    }
    assert!((4..16).contains(&clean), "{clean} clean merges");
}

fn remote<'a>(repo: &'a mut Fixture, scratch: &'a Arc<SpoolSpace>) -> Remote<'a> {
    Remote::new(
        &mut repo.forge,
        repo.cache.scope("app"),
        gix_hash::Kind::Sha1,
        &repo.limits,
        scratch,
    )
}

fn object_ids(repo: &mut Fixture, pack: &[u8]) -> BTreeSet<String> {
    let scratch = scratch(u64::MAX);
    let store = unpack(
        &file_of(pack),
        &scratch,
        &mut remote(repo, &scratch),
        crate::pack::intake::Blobs::Scan(&Scanner::new([])),
    );
    store.unwrap().ids().map(ToString::to_string).collect()
}
