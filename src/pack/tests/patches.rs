//! What a reviewer is shown, against what git says.

use super::fixture::{Fixture, file_of};
use crate::{
    effect::patch::{FileKind, FilePatch, Line, Omission, Patch},
    pack::{self, Comparison, Start},
};

impl Fixture {
    fn patch(&mut self, from: Start, pack: Option<Vec<u8>>) -> Patch {
        let pack = pack.as_deref().map(file_of);
        let comparison = Comparison {
            repo: "app",
            from,
            to: self.id("HEAD"),
            pack: pack.as_ref(),
            scratch: &self.scratch,
            mask: &|text| text.replace("hidden", "******"),
        };
        pack::patch(&comparison, &mut self.forge, &self.cache, &self.limits).unwrap()
    }

    fn proposed(&mut self) -> Patch {
        self.accept();
        self.patch(Start::ForkFrom(self.id("main")), None)
    }
}

fn lines(file: &FilePatch) -> Vec<String> {
    let sign = |Line(old, new, text): &Line| match (old, new) {
        (Some(_), Some(_)) => format!(" {}", text.trim_end()),
        (Some(_), None) => format!("-{}", text.trim_end()),
        _ => format!("+{}", text.trim_end()),
    };
    file.hunks.iter().flatten().map(sign).collect()
}

fn paths(patch: &Patch) -> Vec<&str> {
    patch.files.iter().map(|file| &*file.path).collect()
}

#[test]
fn hunks_are_those_of_git_from_the_forge_and_from_a_thin_pack() {
    let mut fixture = Fixture::new();
    fixture.advance_main("seq 400 > src/table; save");
    fixture.sh("git merge -q main
        sed -i -e 1d -e '20s/$/x/' -e '27s/$/x/' -e '35s/$/x/' -e '200a new' -e '$d' src/table
        save First; save Second");
    let by_git = fixture.sh("git diff main | sed 1,4d");
    let (heads, expected): (Vec<_>, Vec<_>) = by_git.lines().partition(|it| it.starts_with('@'));
    let pack = fixture.pack("--thin");
    let pushed = fixture.patch(Start::Exactly(fixture.id("main")), Some(pack));
    for patch in [pushed, fixture.proposed()] {
        let file = &patch.files[0];
        assert_eq!(lines(file), expected);
        assert_eq!(
            (file.hunks.len(), file.added, file.removed),
            (heads.len(), 4, 5)
        );
        assert_eq!(file.hunks[1][0], Line(Some(17), Some(16), "17\n".into()));
        let messages: Vec<_> = patch.commits.iter().map(|it| it.message.trim()).collect();
        assert_eq!(
            (messages, patch.is_behind),
            (vec!["Second", "First"], false)
        );
    }
}

#[test]
fn what_the_base_did_meanwhile_is_not_the_task_s_change() {
    let mut fixture = Fixture::new();
    let fork = fixture.id("main");
    fixture.advance_main("put README.md; save");
    fixture.sh("echo hidden > src/new.rs; save");
    let patch = fixture.proposed();
    assert_eq!((patch.from, patch.is_behind), (Some(fork), true));
    assert_eq!(paths(&patch), ["src/new.rs"]);
    assert_eq!(lines(&patch.files[0]), ["+******"]);
}

#[test]
fn with_two_merge_bases_the_base_s_tip_is_compared() {
    let mut fixture = Fixture::new();
    fixture.sh("put src/ours.rs; save; git tag ours");
    fixture.advance_main("put src/theirs.rs; save; git tag theirs; git merge -q --no-edit ours");
    fixture.sh("git merge -q --no-edit -s ours theirs");
    let patch = fixture.proposed();
    assert_eq!(patch.from, Some(fixture.id("main")));
    assert_eq!(paths(&patch), ["src/theirs.rs"]);
}

#[test]
fn modes_links_submodules_and_binaries_are_shown_as_such() {
    use FileKind::{Executable, File, Submodule, Symlink};
    let mut fixture = Fixture::new();
    fixture.advance_main("printf target > link; save");
    let commit = fixture.id("main");
    fixture.sh(&format!(
        r"git merge -q main; chmod +x README.md; rm link; ln -s target link
        printf '\377\0' > image; printf 'run\0\n' > script; echo '* binary' > .gitattributes
        git add -A; git update-index --add --cacheinfo 160000,{commit},module; git commit -qm work"
    ));
    let patch = fixture.proposed();
    let shown = |path: &str| {
        let file = patch.files.iter().find(|it| it.path == path).unwrap();
        (
            file.before,
            file.after,
            lines(file).join("|"),
            file.omission,
        )
    };
    let added = |kind, text: &str| (None, Some(kind), text.to_owned(), None);
    assert_eq!(
        shown("README.md"),
        (Some(File), Some(Executable), "".into(), None)
    );
    assert_eq!(
        shown("link"),
        (Some(File), Some(Symlink), "-target|+target".into(), None)
    );
    assert_eq!(shown("image").3, Some(Omission::Binary(2)));
    assert_eq!(shown("script"), added(File, "+run\0"));
    assert_eq!(
        shown("module"),
        added(Submodule, &format!("+commit {commit}"))
    );
}

#[test]
fn a_patch_that_is_cut_short_says_so_and_lists_every_path() {
    let mut fixture = Fixture::new();
    fixture.sh("seq 400000 > a; seq 9000 > b; echo last > c; mkdir d
        for n in $(seq 1000 2100); do echo > d/$n; done; save");
    let patch = fixture.proposed();
    assert_eq!(
        paths(&patch).join("\n"),
        fixture.sh("git diff --name-only main")
    );
    let [a, b, c, .., last] = &patch.files[..] else {
        panic!("too few files");
    };
    assert!(matches!(a.omission, Some(Omission::TooLarge(_))));
    assert_eq!((b.omission, b.added), (Some(Omission::Cut), 9000));
    assert_eq!((c.omission, lines(c)), (None, vec!["+last".to_owned()]));
    assert_eq!(last.omission, Some(Omission::NoRoom));
    assert_eq!(patch.omissions(), 2 + 104);
}
