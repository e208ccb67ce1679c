//! `createCommitOnBranch`: one commit, made and signed by GitHub, on a head that it checks.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{Input, missing};
use crate::{
    dialect::{
        Lookup, Made, Query,
        fields::Fields,
        github::graphql::{nodes, voice},
    },
    effect::{Branch, Code, Commit, Effect, FileEdit, Refusal, RepoName},
};

impl Input<'_> {
    pub(super) async fn commit(&mut self) -> Result<Effect, Refusal> {
        let (repo, branch) = self.committable_branch().await?;
        self.sent["branch"] = json!({"repositoryNameWithOwner": repo, "branchName": branch});
        let parent = self.revision("expectedHeadOid")?;
        let parent = parent.ok_or_else(|| missing("expectedHeadOid"))?;
        let commit = Commit::new(branch, parent, self.message()?, self.files()?)?;
        Ok(Effect::Commit { repo, commit })
    }

    async fn committable_branch(&mut self) -> Result<(RepoName, Branch), Refusal> {
        let mut fields = self.object("branch")?;
        let id = fields.text("id")?;
        let names = (
            fields.text("repositorynamewithowner")?,
            fields.text("branchname")?,
        );
        fields.finish()?;
        match (id, names) {
            (Some(id), (None, None)) => {
                let git_ref = self.locate(id, &["Ref"]).await?;
                Ok((git_ref.repo.clone(), self.branch_of(&git_ref).await?))
            }
            (None, (Some(repo), Some(branch))) => {
                let unfit = |error| Refusal::new(Code::RefNotGranted, format!("{error}."));
                Ok((self.granted.require(&repo)?, branch.parse().map_err(unfit)?))
            }
            _ => Err(Refusal::ambiguous(
                "Name the branch by id, or by repositoryNameWithOwner and branchName.",
            )),
        }
    }

    fn message(&mut self) -> Result<String, Refusal> {
        let mut fields = self.object("message")?;
        let (headline, body) = (fields.required_text("headline")?, fields.text("body")?);
        fields.finish()?;
        self.sent["message"] = json!({"headline": headline, "body": body});
        Ok(format!("{headline}\n\n{}", body.unwrap_or_default()))
    }

    fn files(&mut self) -> Result<Vec<FileEdit>, Refusal> {
        let mut changes = self.object("filechanges")?;
        let mut files = Vec::new();
        for list in ["additions", "deletions"] {
            let mut sent = Vec::new();
            for entry in changes.list(list).unwrap_or_default() {
                let mut fields = Fields::of(entry)?;
                let path = fields.text("path")?.ok_or_else(|| missing("path"))?;
                let (mut entry, mut contents) = (json!({"path": path}), None);
                if list == "additions" {
                    let text = fields
                        .text("contents")?
                        .ok_or_else(|| missing("contents"))?;
                    // Strict, so that the text has this one meaning.
                    let bytes = STANDARD.decode(&text).map_err(|_| {
                        Refusal::ambiguous("A file's contents are not padded base64 on one line.")
                    })?;
                    (entry["contents"], contents) = (text.into(), Some(bytes.into()));
                }
                fields.finish()?;
                sent.push(entry);
                files.push(FileEdit { path, contents });
            }
            self.sent["fileChanges"][list] = sent.into();
        }
        changes.finish().map(|()| files)
    }

    fn object(&mut self, name: &str) -> Result<Fields, Refusal> {
        let entries = self.fields.list(name).unwrap_or_else(|| vec![json!({})]);
        let only = <[Value; 1]>::try_from(entries).map(|[only]| only);
        Fields::of(only.unwrap_or_default())
    }
}

/// The branch's tip, if it has the commit's parent and message. A marker would spoil the message.
pub async fn find(
    forge: &dyn Lookup,
    repo: &RepoName,
    commit: &Commit,
) -> Result<Option<Made>, Refusal> {
    let text = "Tip($owner: String!, $name: String!, $ref: String!){
        repository(owner: $owner, name: $name){ref(qualifiedName: $ref){target{
            ... on Commit{id url oid message parents(first: 2){nodes{oid}}}
        }}}
    }";
    let (owner, name) = repo.as_str().split_once('/').unwrap_or_default();
    let variables = json!({"owner": owner, "name": name, "ref": commit.branch.full_ref()});
    let query = Query::graphql(forge.service(), text, variables);
    let tip = &nodes::data(forge, query, "a branch's tip").await?["repository"]["ref"]["target"];
    let is_ours = tip["parents"]["nodes"] == json!([{"oid": commit.parent}])
        && (tip["message"].as_str()).is_some_and(|message| commit.has_message(message));
    Ok(voice::made(tip).filter(|_| is_ours))
}
