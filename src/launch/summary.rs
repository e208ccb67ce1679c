//! What one attempt did, and what it was refused.

use std::fmt::Write;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::{
    effect::TaskName,
    evidence::EffectView,
    ledger::{RECENT_REFUSALS, RefusalNote},
};

const EFFECTS_SHOWN: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub task: TaskName,
    pub effects: Vec<EffectView>,
    /// The latest ones.
    pub refusals: Vec<RefusalNote>,
}

impl Summary {
    pub fn text(&self) -> String {
        let counted = |count, one: &str| match count {
            1 => format!("1 {one}"),
            _ => format!("{count} {one}s"),
        };
        let is_cut = self.refusals.len() == RECENT_REFUSALS;
        let mut text = format!(
            "effectgate: {}: {}, {}{}\n",
            self.task,
            counted(self.effects.len(), "effect"),
            if is_cut { "at least " } else { "" },
            counted(self.refusals.len(), "refusal"),
        );
        for line in self.lines() {
            // Each may quote the command, which must not get to steer the terminal.
            let _ = writeln!(text, "  {}", line.replace(char::is_control, " "));
        }
        text
    }

    /// Indented, so that nothing in it is taken for markup.
    pub fn markdown(&self) -> String {
        let text = self.text();
        let lines = text.lines().map(|line| format!("    {line}\n"));
        format!("\n### effectgate\n\n{}\n", lines.collect::<String>())
    }

    fn lines(&self) -> Vec<String> {
        let mut effects = Vec::from_iter(&self.effects);
        // What is still open matters most.
        effects.sort_by_key(|view| view.settled_at.is_some());
        let mut lines = Vec::from_iter(effects.iter().take(EFFECTS_SHOWN).map(|view| {
            let (state, url) = (view.state.to_string(), view.made.url.as_deref());
            let line = format!("{state:<9}  {}  {}", view.effect, url.unwrap_or_default());
            line.trim_end().to_owned()
        }));
        if let Some(more @ 1..) = effects.len().checked_sub(EFFECTS_SHOWN) {
            lines.push(format!("and {more} more, which `effects list` shows"));
        }
        let mut refusals = IndexMap::<_, u32>::new();
        for note in &self.refusals {
            *refusals.entry((&note.code, &note.message)).or_default() += 1;
        }
        lines.extend(refusals.iter().map(|((code, message), times)| match times {
            1 => format!("refused    {code}: {message}"),
            _ => format!("refused    {code}: {message} ({times} times)"),
        }));
        lines
    }
}
