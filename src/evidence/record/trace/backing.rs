//! Each write that needed them had live approvals and passing checks, and no approval served two.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Holds, ensure};
use crate::evidence::record::entry::{Admission, Approval, Backing, Check, Needs, Write};

#[derive(Default)]
pub struct Backers<'a> {
    approvals: HashMap<&'a str, &'a Approval>,
    withdrawn: HashSet<&'a str>,
    /// The write that each approval was last spent on.
    spent: HashMap<&'a str, &'a str>,
    refunded: HashSet<&'a str>,
    /// The latest result, by revision, name and whether it is the forge's.
    checks: HashMap<(&'a str, &'a str, bool), bool>,
}

impl<'a> Backers<'a> {
    pub fn approve(&mut self, approval: &'a Approval) -> Holds {
        let is_new = self.approvals.insert(&approval.id, approval).is_none();
        ensure(is_new, || format!("{} is recorded twice", approval.id))
    }

    pub fn withdraw(&mut self, id: &'a str) -> Holds {
        self.withdrawn.insert(id);
        self.given(id).map(drop)
    }

    pub fn attest(&mut self, check: &'a Check) {
        let key = (&*check.revision, &*check.name, check.via == "forge");
        self.checks.insert(key, check.passed);
    }

    pub fn give_back(&mut self, write: &'a str) {
        self.refunded.insert(write);
    }

    /// `rules` are the grant's for merges, if the record has them.
    pub fn spend(
        &mut self,
        write: &'a Write,
        admission: &'a Admission,
        rules: Option<&BTreeMap<String, Needs>>,
    ) -> Holds {
        let Some(backing) = &admission.backing else {
            let first = &write.admission;
            let needed_one = first.backing.is_some() && first.grant == admission.grant;
            return ensure(!write.is_merge() && !needed_one, || {
                "it had no approval".into()
            });
        };
        let mut approvers = HashSet::new();
        for id in &backing.approvals {
            approvers.insert(self.spend_one(id, write, admission, backing)?);
        }
        let meets = |needs| self.meets(needs, approvers.len(), backing.revision.as_deref());
        meets(&backing.needs)?;
        let landed = match &write.moves {
            _ if write.is_merge() => write.effect["revision"].as_str(),
            Some(moves) if write.effect["kind"] == "push" => moves.to.as_deref(),
            _ => return Ok(()),
        };
        ensure(landed == backing.revision.as_deref(), || {
            "its approvals and checks are of another revision".into()
        })?;
        if !write.is_merge() {
            return Ok(());
        }
        ensure(landed.is_some() && !approvers.is_empty(), || {
            "it had no approval of a revision".into()
        })?;
        let repo = write.effect["repo"].as_str().unwrap_or_default();
        match rules.map(|rules| rules.get(&format!("{}:{repo}", write.service))) {
            Some(rule) => meets(rule.ok_or("its grant allows no merge there")?),
            None => Ok(()),
        }
    }

    /// Gives the approver.
    fn spend_one(
        &mut self,
        id: &'a str,
        write: &'a Write,
        admission: &Admission,
        backing: &Backing,
    ) -> Result<String, String> {
        let approval = self.given(id)?;
        let earlier = self.spent.insert(id, &write.id);
        let is_for_it = approval.revision == backing.revision
            && match &approval.request {
                Some(request) => *request == backing.request,
                None => approval.revision.is_some(),
            };
        let fault = match earlier {
            Some(other) if other != write.id && !self.refunded.contains(other) => {
                &format!("had been spent on {other}")
            }
            _ if self.withdrawn.contains(id) => "had been withdrawn",
            _ if admission.at >= approval.expires_at => "had expired",
            _ if !is_for_it => "is of another revision or request",
            _ => return Ok(approval.by.to_lowercase()),
        };
        Err(format!("the approval {id} {fault}"))
    }

    fn meets(&self, needs: &Needs, approvers: usize, revision: Option<&str>) -> Holds {
        ensure(approvers as u64 >= needs.approvals, || {
            format!(
                "it had {approvers} of {} distinct approvers",
                needs.approvals
            )
        })?;
        let attested = needs.checks.iter().map(|name| (name, false));
        let on_forge = needs.forge_checks.iter().map(|name| (name, true));
        attested.chain(on_forge).try_for_each(|(name, on_forge)| {
            match revision.and_then(|revision| self.checks.get(&(revision, name, on_forge))) {
                Some(true) => Ok(()),
                Some(false) => Err(format!("the check {name} had failed")),
                None => Err(format!("the check {name} had no result for its revision")),
            }
        })
    }

    fn given(&self, id: &str) -> Result<&'a Approval, String> {
        let approval = self.approvals.get(id).copied();
        approval.ok_or_else(|| format!("the approval {id} had not been given"))
    }
}
