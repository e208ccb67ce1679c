//! The decision on closing keywords: they may name only issues that the grant names.

use super::{Facts, Grant, RepoRule, rules::listed};
use crate::effect::{
    Act, Code, Refusal, ServiceKind,
    closing::{self, Closing},
};

/// The search runs within the decision, which must be quick.
const MOST_TEXT_BYTES: usize = 1 << 20;

/// The issues that a text in one repository may close or reopen.
pub struct Closable<'a> {
    pub grant: &'a Grant,
    pub repo: &'a RepoRule,
    pub facts: &'a Facts,
}

/// What is wrong with a text.
pub struct Objection {
    /// Follows the name of the text.
    pub reason: String,
    pub next: String,
}

impl Closable<'_> {
    pub fn check(&self, act: &Act) -> Result<(), Refusal> {
        // A text with a secret is refused for that, and no part of it may be quoted.
        if !self.forge_acts_on(act) || !self.facts.secrets.is_empty() {
            return Ok(());
        }
        let texts = act.texts();
        if texts.iter().map(|(_, text)| text.len()).sum::<usize>() > MOST_TEXT_BYTES {
            let message = format!(
                "The text has over {MOST_TEXT_BYTES} bytes, too many to check for closing keywords."
            );
            return Err(Refusal::new(Code::TooLarge, message).next("Shorten it."));
        }
        for (field, text) in texts {
            let found = closing::find(&self.repo.service, &self.repo.name, text.as_bytes());
            if let Some(Objection { reason, next }) = self.objection(&found) {
                let message = format!("The {field} {reason}.");
                let rule = format!("{}.pull_request.closes", self.repo.place);
                return Err(Refusal::not_granted(message).by(rule).next(next));
            }
        }
        Ok(())
    }

    /// `found` is what [`closing::find`] gave for one text.
    pub fn objection(&self, found: &[Closing]) -> Option<Objection> {
        let mut others = found
            .iter()
            .filter(|closing| !self.allows(closing))
            .peekable();
        let is_cut_short = found.len() > closing::MOST;
        let first = others
            .peek()
            .copied()
            .or(found.last().filter(|_| is_cut_short))?;
        let home = &self.repo.name;
        let issues = listed(others.map(|closing| closing.seen_from(home)));
        Some(Objection {
            reason: if is_cut_short {
                format!("would close or reopen over {} issues", closing::MOST)
            } else {
                format!("would close or reopen {issues}, which the grant does not name")
            },
            next: format!(
                "Write \"Refs {}\" in place of the closing keyword, or ask the operator to add the \
                 issue to `closes` in [repo.pull_request].",
                first.seen_from(home)
            ),
        })
    }

    fn allows(&self, closing: &Closing) -> bool {
        let (service, item) = (&self.repo.service, closing.item());
        let is_own = self.facts.own.items(service).any(|own| own == item);
        let rule = self.grant.repo(service, &closing.repo);
        is_own && closing.repo == self.repo.name
            || rule.is_ok_and(|rule| rule.named_items().any(|named| named == item))
    }

    /// Gitea also reads a pull request's comments. It numbers issues and pull requests together,
    /// so only the task's own issues are known to be no pull requests.
    fn forge_acts_on(&self, act: &Act) -> bool {
        match act {
            Act::PullRequest { .. } | Act::EditPullRequest { .. } | Act::Merge(_) => true,
            _ if self.repo.service.kind != ServiceKind::Gitea => false,
            Act::Issue { .. } => false,
            Act::Comment { on, .. } => !self.facts.own.issues.contains(&on.number()),
            _ => true,
        }
    }
}
