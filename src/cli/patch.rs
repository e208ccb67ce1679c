//! A patch on a terminal.

use std::io::{self, Write};

use crate::effect::{
    patch::{Line, Patch},
    unseen::escaped,
};

pub fn print(patch: &Patch, out: &mut impl Write) -> io::Result<()> {
    if patch.is_behind {
        writeln!(
            out,
            "\n! The branch that it goes to has commits that it lacks. A push would drop them."
        )?;
    }
    for file in &patch.files {
        let [before, after] = [file.before, file.after]
            .map(|kind| kind.map_or("nothing".into(), |kind| kind.to_string()));
        writeln!(out, "\n{} ({before} -> {after})", escaped(&file.path))?;
        for hunk in &file.hunks {
            let start = hunk.first().and_then(|Line(old, new, _)| old.or(*new));
            writeln!(out, "  @@ {}", start.unwrap_or_default())?;
            for Line(old, new, text) in hunk {
                let sign = match (old, new) {
                    (None, _) => '+',
                    (_, None) => '-',
                    _ => ' ',
                };
                let text = text.strip_suffix('\n').unwrap_or(text);
                writeln!(out, "  {sign}{}", escaped(text))?;
            }
        }
        if let Some(omission) = file.omission {
            writeln!(out, "  ! {omission}")?;
        }
    }
    for commit in &patch.commits {
        quote(
            &format!("message for {}", commit.id.short()),
            &commit.message,
            out,
        )?;
    }
    Ok(())
}

pub fn quote(field: &str, text: &str, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "\nThe agent's {field}:")?;
    text.lines()
        .try_for_each(|line| writeln!(out, "  | {}", escaped(line)))
}
