//! Approvals, checks and requests for approval, as entries.

use super::{text, word};
use crate::{
    evidence::record::entry::{self, Entry},
    ledger::{Approval, Backing, Check, MergeTerms, Progress, Via},
};

pub fn approval(approval: &Approval) -> Entry {
    Entry::Approval(entry::Approval {
        at: approval.given.at,
        id: approval.id.to_string(),
        by: approval.given.by.clone(),
        via: word(approval.via),
        // A review is of a revision. The ledger points it at whichever request it was last seen for.
        request: text(&approval.request).filter(|_| approval.via != Via::Forge),
        revision: text(&approval.revision),
        expires_at: approval.expires_at,
        why: approval.given.why.clone(),
    })
}

pub fn withdrawal(approval: &Approval) -> Option<Entry> {
    let said = approval.withdrawn.as_ref()?;
    Some(Entry::Withdrawal {
        at: said.at,
        approval: approval.id.to_string(),
        by: said.by.clone(),
        why: said.why.clone(),
    })
}

pub fn check(check: &Check) -> Entry {
    Entry::Check(entry::Check {
        at: check.recorded.at,
        name: check.name.clone(),
        revision: check.revision.to_string(),
        passed: check.passed,
        by: check.recorded.by.clone(),
        via: word(check.via),
        run: check.run.as_ref().map(|run| entry::CheckRun {
            command: run.command.clone(),
            status: run.status,
            output_digest: run.output_digest.to_string(),
        }),
    })
}

/// The forge's checks are read as a write is admitted, and kept only with it.
pub fn forge_checks(backing: Option<&Backing>) -> impl Iterator<Item = Entry> {
    let checks = backing.into_iter().flat_map(|backing| &backing.checks);
    checks.filter(|it| it.via == Via::Forge).map(check)
}

pub fn backing(backing: &Backing) -> entry::Backing {
    let names = |on_forge| {
        let checks = (backing.checks.iter()).filter(|it| (it.via == Via::Forge) == on_forge);
        checks.map(|check| check.name.clone()).collect()
    };
    entry::Backing {
        request: backing.request.to_string(),
        asked_at: backing.asked_at,
        revision: text(&backing.revision),
        needs: entry::Needs {
            approvals: backing.needed.into(),
            checks: names(false),
            forge_checks: names(true),
        },
        approvals: (backing.approvals.iter().map(|it| it.id.to_string())).collect(),
    }
}

pub fn needs(terms: &MergeTerms) -> entry::Needs {
    entry::Needs {
        approvals: terms.approvals.into(),
        checks: terms.checks.clone(),
        forge_checks: terms.forge_checks.clone(),
    }
}

pub fn request(Progress { waiting, state, .. }: &Progress) -> Entry {
    let rejected = waiting.rejected.as_ref();
    Entry::Request(entry::Request {
        at: waiting.asked_at,
        id: waiting.id.to_string(),
        summary: waiting.effect.to_string(),
        revision: text(&waiting.revision),
        state: word(state),
        rejected_by: rejected.map(|said| said.by.clone()),
        why: rejected.and_then(|said| said.why.clone()),
    })
}
