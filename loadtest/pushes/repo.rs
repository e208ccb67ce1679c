//! Generated repositories. The same seed always gives the same files.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use fastrand::Rng;

use crate::process::{Home, output_of};

/// A bare repository in a temporary folder.
pub struct Repo {
    pub home: Home,
}

/// A stream for `git fast-import`, in the making.
pub struct Import {
    stream: BufWriter<File>,
    pub random: Rng,
}

impl Repo {
    pub async fn new() -> Result<Self> {
        let repo = Self { home: Home::new()? };
        output_of(repo.git("init -q --bare -b main")).await?;
        Ok(repo)
    }

    pub fn git(&self, arguments: &str) -> Command {
        let mut git = self.home.command(None, "git");
        git.args(["-c", "core.bigFileThreshold=32m"])
            .args(arguments.split(' '));
        git.env("GIT_CONFIG_NOSYSTEM", "1");
        git
    }

    pub async fn import(&self, write: impl FnOnce(&mut Import) -> Result<()>) -> Result<()> {
        let path = self.home.path().join("import");
        let mut import = Import {
            stream: BufWriter::new(File::create(&path)?),
            random: Rng::with_seed(1),
        };
        write(&mut import)?;
        import.stream.flush()?;
        let mut git = self.git("-c core.compression=1 fast-import --quiet");
        git.stdin(File::open(&path)?);
        output_of(git).await?;
        Ok(std::fs::remove_file(path)?)
    }
}

impl Import {
    /// Starts a commit on main. `continues` says that an earlier import made its parent.
    pub fn commit(&mut self, continues: bool) -> Result<()> {
        let committer = "Agent <agent@example.test> 1700000000 +0000";
        writeln!(
            self.stream,
            "commit refs/heads/main\ncommitter {committer}\ndata 4\nWork"
        )?;
        if continues {
            writeln!(self.stream, "from refs/heads/main^0")?;
        }
        Ok(())
    }

    pub fn file(&mut self, path: &str, contents: &[u8]) -> Result<()> {
        writeln!(
            self.stream,
            "M 100644 inline {path}\ndata {}",
            contents.len()
        )?;
        Ok(self.stream.write_all(contents)?)
    }

    /// Lines that look like source code, and compress about as well.
    pub fn text(&mut self, lines: usize) -> Vec<u8> {
        const WORDS: [&str; 12] = [
            "let",
            "return",
            "self.",
            "request",
            "if",
            "=",
            "value",
            "(index);",
            "match",
            "task",
            "Result<()>",
            "// the",
        ];
        let mut text = String::new();
        for _ in 0..lines {
            for _ in 0..self.random.usize(2..8) {
                text.extend([WORDS[self.random.usize(..WORDS.len())], " "]);
            }
            text += &format!("{}\n", self.random.u16(..));
        }
        text.into_bytes()
    }

    /// Inserts a few lines somewhere.
    pub fn edit(&mut self, text: &mut Vec<u8>) {
        let at = self.random.usize(..text.len());
        text.splice(at..at, self.text(3));
    }

    /// One commit of small files, a hundred to a folder, three levels deep.
    pub fn many_files(&mut self, count: usize) -> Result<()> {
        self.commit(false)?;
        (0..count).try_for_each(|index| {
            let text = self.text(8);
            self.file(&source_path(index), &text)
        })
    }

    /// One commit of random bytes, in files of 64 MiB or less.
    pub fn noise(&mut self, bytes: usize) -> Result<()> {
        let mut contents = vec![0; bytes.min(64 << 20)];
        self.commit(false)?;
        (0..bytes / contents.len()).try_for_each(|index| {
            self.random.fill(&mut contents);
            self.file(&format!("noise/{index}"), &contents)
        })
    }
}

pub fn source_path(index: usize) -> String {
    format!("src/{}/{}/{}.rs", index / 3000, index / 100, index)
}

/// Runs a command that must succeed, and gives the seconds that it took.
pub async fn timed(command: Command) -> Result<f64> {
    let start = Instant::now();
    output_of(command).await?;
    Ok(start.elapsed().as_secs_f64())
}
