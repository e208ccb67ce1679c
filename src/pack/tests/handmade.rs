//! Packs that git would not write.

use std::io::Write;

use flate2::{Compression, write::ZlibEncoder};
use gix_hash::ObjectId;
use gix_object::Kind;
use gix_pack::data::{self, entry::Header};

use super::fixture::{Fixture, refused};
use crate::effect::{
    Code::{AmbiguousRequest, TooLarge},
    Refusal,
};

const SHA1: gix_hash::Kind = gix_hash::Kind::Sha1;

#[derive(Clone, Default)]
struct Pack {
    entries: Vec<Vec<u8>>,
}

impl Pack {
    fn entry(&mut self, header: Header, size: usize, content: &[u8]) {
        let mut entry = Vec::new();
        header.write_to(size as u64, &mut entry).unwrap();
        let mut zlib = ZlibEncoder::new(entry, Compression::none());
        zlib.write_all(content).unwrap();
        self.entries.push(zlib.finish().unwrap());
    }

    fn blob(&mut self, content: &[u8]) -> ObjectId {
        self.entry(Header::Blob, content.len(), content);
        id_of(Kind::Blob, content)
    }

    /// A delta that copies all of `base` and appends `tail`.
    fn extend(&mut self, base: &[u8], tail: &[u8]) -> Vec<u8> {
        let result = [base, tail].concat();
        let mut delta = [size(base.len()), size(result.len()), vec![0xf0]].concat();
        delta.extend(&base.len().to_le_bytes()[..3]);
        delta.push(tail.len() as u8);
        delta.extend(tail);
        self.delta(base, &delta);
        result
    }

    fn delta(&mut self, base: &[u8], delta: &[u8]) {
        let base_id = id_of(Kind::Blob, base);
        self.entry(Header::RefDelta { base_id }, delta.len(), delta);
    }

    /// Each entry is a mode, a space and a name.
    fn tree(&mut self, entries: &[(impl AsRef<str>, ObjectId)]) -> ObjectId {
        let encode = |(name, id): &(_, ObjectId)| {
            [AsRef::<str>::as_ref(name).as_bytes(), b"\0", id.as_bytes()].concat()
        };
        let content: Vec<u8> = entries.iter().flat_map(encode).collect();
        self.entry(Header::Tree, content.len(), &content);
        id_of(Kind::Tree, &content)
    }

    fn files(&mut self, contents: &[Vec<u8>]) -> ObjectId {
        let entry = |(at, content): (usize, &Vec<u8>)| {
            (format!("100644 {at:05}"), id_of(Kind::Blob, content))
        };
        self.tree(&contents.iter().enumerate().map(entry).collect::<Vec<_>>())
    }

    /// Commits the tree as the first push to an empty repository.
    fn judge(mut self, tree: ObjectId, repo: &mut Fixture) -> Result<(), Refusal> {
        let who = "Agent <agent@example.com> 1 +0000";
        let commit = format!("tree {tree}\nauthor {who}\ncommitter {who}\n\nwork\n");
        self.entry(Header::Commit, commit.len(), commit.as_bytes());
        let header = data::header::encode(data::Version::V2, self.entries.len() as u32);
        let pack = sealed(&[&header[..], &self.entries.concat()].concat());
        let new = id_of(Kind::Commit, commit.as_bytes()).into();
        let contents = repo.inspect_as(&pack, None, new, None)?;
        crate::grant::ContentRules::default().judge(&contents, "push", |_| None)
    }
}

fn id_of(kind: Kind, content: &[u8]) -> ObjectId {
    gix_object::compute_hash(SHA1, kind, content).unwrap()
}

fn size(mut size: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while size >= 0x80 {
        bytes.push(size as u8 | 0x80);
        size >>= 7;
    }
    [bytes, vec![size as u8]].concat()
}

fn sealed(body: &[u8]) -> Vec<u8> {
    let mut hasher = gix_hash::hasher(SHA1);
    hasher.update(body);
    [body, hasher.try_finalize().unwrap().as_bytes()].concat()
}

#[test]
fn a_damaged_pack_never_passes() {
    let mut repo = Fixture::new();
    repo.sh("seq 300 > src/a; save; put src/a; save");
    let pack = repo.pack("--delta-base-offset");
    let (new, base) = (repo.id("HEAD"), Some(repo.id("main")));
    let sound = repo.inspect_as(&pack, None, new, base).unwrap();
    let body = &pack[..pack.len() - 20];
    let mut damaged = vec![
        [&pack[..], b"x"].concat(),
        sealed(&[body, b"x"].concat()),
        pack.repeat(2),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for at in 0..pack.len() {
        let mut flipped = pack.clone();
        flipped[at] ^= 1 << random.u8(0..8);
        // With a right checksum only a bit that means nothing may change, such as zlib's padding.
        if let Ok(contents) = repo.inspect_as(&sealed(&flipped[..body.len()]), None, new, base) {
            assert!(contents == sound || repo.rules.judge(&contents, "push", |_| None).is_err());
        }
        damaged.extend([
            flipped,
            pack[..at].to_vec(),
            sealed(&body[..at % body.len()]),
        ]);
    }
    for pack in damaged {
        let refusal = repo.inspect_as(&pack, None, new, base).unwrap_err();
        assert!(
            matches!(refusal.code, AmbiguousRequest | TooLarge),
            "{refusal}"
        );
    }
}

#[test]
fn no_surplus_object_travels() {
    let mut repo = Fixture::new();
    repo.sh("put src/a; save");
    let with = |repo: &Fixture, extra: &str| {
        let objects = format!("git rev-list --objects main..HEAD; {extra}");
        repo.run(
            &format!("{{ {objects}; }} | git pack-objects -q --stdout"),
            b"",
        )
    };
    for extra in [
        "echo surplus | git hash-object -w --stdin",
        "git commit-tree -p HEAD -m surplus HEAD^{tree}",
        "git tag -am surplus v1; git rev-parse v1",
    ] {
        refused(
            repo.judge(&with(&repo, extra)),
            AmbiguousRequest,
            "does not lead to",
        );
    }
    assert_eq!(
        repo.judge(&with(&repo, "git rev-parse HEAD:README.md")),
        Ok(())
    );
}

#[test]
fn trees_that_fsck_rejects_are_refused() {
    let mut repo = Fixture::empty("sha1");
    let mut pack = Pack::default();
    let blob = pack.blob(b"x");
    let folder = pack.tree(&[("100644 a", blob)]);
    let mut judge = |entries: &[(&str, ObjectId)]| {
        let mut pack = pack.clone();
        let tree = pack.tree(entries);
        pack.judge(tree, &mut repo)
    };
    for name in [
        ".git",
        ".GIT ",
        "git~1",
        ".g\u{200c}it",
        "a\\.git",
        "..",
        ".",
        "a/b",
        "",
    ] {
        refused(
            judge(&[(&format!("40000 {name}"), folder)]),
            AmbiguousRequest,
            "git forbids",
        );
    }
    for (entries, text) in [
        (
            &[("100644 b", blob), ("100644 a", blob)][..],
            "out of order",
        ),
        (&[("100644 a", blob), ("100755 a", blob)], "name twice"),
        (
            &[
                ("120000 a", blob),
                ("100644 a.b", blob),
                ("40000 a", folder),
            ],
            "same name",
        ),
        (&[("120000 .gitmodules", blob)], "git forbids"),
        (&[("104755 a", blob)], "unknown mode"),
        (&[("100644 a", folder)], "used as a blob"),
        (&[("40000 a", blob)], "used as a tree"),
        (
            &[("100644 a", id_of(Kind::Blob, b"absent"))],
            "neither it nor the forge",
        ),
    ] {
        refused(judge(entries), AmbiguousRequest, text);
    }
    assert_eq!(
        judge(&[
            ("100644 a.b", blob),
            ("40000 a", folder),
            ("100644 a\\b", blob)
        ]),
        Ok(())
    );
}

#[test]
fn tree_bombs_and_endless_depth_are_refused() {
    let mut repo = Fixture::empty("sha1");
    repo.limits.objects = 30_000;
    let mut nest = |names: &[&str], depth: usize| {
        let mut pack = Pack::default();
        let blob = pack.blob(b"x");
        let mut tree = pack.tree(&[("100644 a", blob)]);
        for _ in 0..depth {
            tree = pack.tree(&names.iter().map(|name| (name, tree)).collect::<Vec<_>>());
        }
        pack.judge(tree, &mut repo)
    };
    assert_eq!(nest(&["40000 a", "40000 b"], 8), Ok(()));
    refused(
        nest(&["40000 a", "40000 b"], 60),
        TooLarge,
        "number of changes",
    );
    assert_eq!(nest(&["40000 a"], 2000), Ok(()));
    refused(nest(&["40000 a"], 2100), TooLarge, "a path is longer");
}

#[test]
fn long_chains_resolve_in_any_order_and_bombs_meet_the_limits() {
    let mut repo = Fixture::empty("sha1");
    for (first, length) in [(vec![1], 2000), (vec![2; 3 << 20], 2)] {
        let mut pack = Pack::default();
        pack.blob(&first);
        let mut versions = vec![first];
        for at in 0..length {
            versions.push(pack.extend(&versions[at], b"+"));
        }
        pack.entries.reverse();
        let tree = pack.files(&versions);
        repo.limits = Default::default();
        assert_eq!(pack.clone().judge(tree, &mut repo), Ok(()));
        repo.limits.expanded_bytes = versions.concat().len() as u64;
        refused(
            pack.clone().judge(tree, &mut repo),
            TooLarge,
            "expanded_bytes",
        );
        repo.limits.object_bytes = 1000;
        refused(pack.judge(tree, &mut repo), TooLarge, "object_bytes");
    }
}

#[test]
fn a_tiny_copy_is_charged_for_its_work_and_more_so_from_disk() {
    const COPIES: usize = 10_000;
    let mut repo = Fixture::empty("sha1");
    for (base_size, least) in [(1000, 16), (3 << 20, 256)] {
        let (mut pack, base) = (Pack::default(), vec![0; base_size]);
        pack.blob(&base);
        let delta = [size(base_size), size(COPIES), [0x90, 1].repeat(COPIES)].concat();
        pack.delta(&base, &delta);
        let tree = pack.files(&[base, vec![0; COPIES]]);
        repo.limits.expanded_bytes = (base_size + delta.len() + COPIES * least) as u64;
        refused(
            pack.clone().judge(tree, &mut repo),
            TooLarge,
            "expanded_bytes",
        );
        // Room for the tree and the commit.
        repo.limits.expanded_bytes += 1000;
        assert_eq!(pack.judge(tree, &mut repo), Ok(()));
    }
}

#[test]
fn deltas_on_thin_deltas_resolve() {
    let mut repo = Fixture::empty("sha1");
    repo.sh("printf a > a; printf b > b; save; git push -q origin main");
    let mut pack = Pack::default();
    let first = pack.extend(b"a", b"1");
    let versions = [pack.extend(&first, b"2"), pack.extend(b"b", b"3"), first];
    let tree = pack.files(&versions);
    assert_eq!(pack.clone().judge(tree, &mut repo), Ok(()));
    pack.entries.reverse();
    assert_eq!(pack.judge(tree, &mut repo), Ok(()));
}

#[test]
fn faulty_entries_are_refused() {
    let mut repo = Fixture::empty("sha1");
    let mut judge = |add: &dyn Fn(&mut Pack), text| {
        let mut pack = Pack::default();
        pack.blob(b"ab");
        let tree = pack.files(&[b"ab".into()]);
        add(&mut pack);
        refused(pack.judge(tree, &mut repo), AmbiguousRequest, text);
    };
    for (delta, text) in [
        (&[3, 1, 1, b'x'][..], "does not fit"),
        (&[2, 3, 0x90, 3], "outside its base"),
        (&[2, 1, 0x90, 2], "exceeds"),
        (&[2, 1, 0x90, 1, 0x90, 1], "goes on"),
        (&[2, 2, 0x90, 1], "ends early"),
        (&[2, 1, 0], "reserved"),
        (&[2, 2, 0x90, 2], "twice"),
    ] {
        judge(&|pack| pack.delta(b"ab", delta), text);
    }
    let cycle = |pack: &mut Pack| {
        pack.delta(b"x", &[1, 1, 1, b'y']);
        pack.delta(b"y", &[1, 1, 1, b'x']);
    };
    judge(&cycle, "no base");
    judge(
        &|pack| pack.entry(Header::OfsDelta { base_distance: 1 }, 1, b"x"),
        "no base",
    );
    judge(
        &|pack| pack.entry(Header::OfsDelta { base_distance: 0 }, 1, b"x"),
        "points outside",
    );
    judge(
        &|pack| pack.entry(Header::Blob, 1, &[0; 9999]),
        "size that it declares",
    );
    judge(
        &|pack| pack.entry(Header::Blob, 9, b"x"),
        "size that it declares",
    );
}
