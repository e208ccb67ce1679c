//! A patch on a terminal.

use std::io::{self, Write};

use crate::effect::patch::{Line, Patch};

pub fn print(patch: &Patch, out: &mut impl Write) -> io::Result<()> {
    for file in &patch.files {
        let [before, after] = [file.before, file.after]
            .map(|kind| kind.map_or("nothing".into(), |kind| kind.to_string()));
        writeln!(out, "\n{} ({before} -> {after})", harmless(&file.path))?;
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
                writeln!(out, "  {sign}{}", harmless(text))?;
            }
        }
        if let Some(omission) = file.omission {
            writeln!(out, "  ! {omission}")?;
        }
    }
    Ok(())
}

/// With escapes for whatever a terminal would obey or hide.
pub fn harmless(text: &str) -> String {
    let plain = ['"', '\'', '\\', '\t'];
    let pieces = text.split_inclusive(plain).map(|piece| {
        let start = piece.trim_end_matches(plain);
        format!("{}{}", start.escape_debug(), &piece[start.len()..])
    });
    pieces.collect()
}
