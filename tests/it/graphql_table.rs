//! The table of GraphQL types and fields, against GitHub's published schema.

#[path = "../../src/dialect/github/graphql/table.rs"]
mod table;

use std::collections::BTreeSet;

use apollo_compiler::{
    Schema,
    schema::{ExtendedType, FieldDefinition},
};
use table::{Leads, VIEWS};

use crate::support::*;

/// The views that a query starts in; a mutation starts in its payload's.
const ROOTS: &str = "Repository Node SearchResultItem Organization RateLimit ~User";

/// What any object may show outside the granted repositories.
const IDENTITY: &str = "id databaseId name login slug combinedSlug nameWithOwner number oid
    abbreviatedOid prefix url commitUrl sshUrl avatarUrl resourcePath isViewer";

/// Labels that an owner hangs on a granted repository's own issues.
const TAGS: &str = "IssueType.description IssueType.color IssueType.isEnabled Project.closed
    ProjectV2.closed ProjectV2.closedAt ProjectV2.title ProjectV2ItemFieldSingleSelectValue.optionId";

/// Types that belong to no one repository.
const SHARED: &str = "App Bot Enterprise EnterpriseTeam EnterpriseUserAccount Gist IssueType
    Mannequin Organization Project ProjectV2 ProjectV2Item Query Team Topic User";

/// Fields that the schema describes as staying in their object's repository, of all those that
/// lead to a type with which links across repositories are made.
const STAYING: &str = "repository baseRepository issue issues issueOrPullRequest pullRequest
    pullRequests discussion discussions ref refs baseRef defaultBranchRef tag subject labelable";
const LINKED: &str = "Repository Issue PullRequest Discussion Ref";

/// Arguments that choose among what their object holds. `headRef` is checked by itself.
const ARGUMENTS: &str = "first last after before orderBy direction skip since until size limit
    number name slug login loginNames query search states labels filterBy answered categoryId
    author path oid expression qualifiedName refPrefix tagName branch headRef headRefName
    baseRefName environments content itemTypes mergeType writersOnly includeStack enableDuplicate
    pullRequestId pullRequestNumber capabilities affiliation affiliations ownerAffiliations
    privacy visibility isLocked hasIssuesEnabled filterByAssignable minPermissionLevel
    archivedStates includeArchived includeClosedPrs orderByState userLinkedOnly excludeUserLinked
    role userLogins ldapMapped rootTeamsOnly notificationSetting";

#[test]
fn every_entry_is_in_the_schema_with_the_type_that_it_names() {
    let Some(schema) = github_schema() else {
        return;
    };
    for (name, view) in &*VIEWS {
        let name = bare(name);
        assert!(schema.types.contains_key(name), "no type {name}");
        for (field, entry) in &view.fields {
            let found = schema.type_field(name, field);
            let found = found.unwrap_or_else(|_| panic!("no field {name}.{field}"));
            let found = found.ty.inner_named_type();
            match entry.leads {
                Leads::Nowhere => assert!(schema.types[found].is_leaf(), "{name}.{field}"),
                Leads::To(view) => assert_eq!(found, bare(view), "{name}.{field}"),
                Leads::ToConnection(view) => {
                    let below =
                        |of, field| schema.type_field(of, field).unwrap().ty.inner_named_type();
                    let held = [below(found, "nodes"), below(below(found, "edges"), "node")];
                    assert_eq!(
                        held.map(|held| held.as_str()),
                        [bare(view); 2],
                        "{name}.{field}"
                    );
                }
            }
            // The answer is filtered by the object's own name, or its repository's.
            let has_home = name == "Repository" || schema.type_field(name, "repository").is_ok();
            assert!(has_home || !entry.if_granted, "{name}.{field}");
        }
    }
}

#[test]
fn no_path_that_the_table_allows_reaches_content_outside() {
    let Some(schema) = github_schema() else {
        return;
    };
    let payloads = VIEWS
        .keys()
        .filter(|name| name.ends_with("Payload"))
        .copied();
    let mut waiting = Vec::from_iter(ROOTS.split(' ').chain(payloads).map(str::to_owned));
    // Every connection offers it.
    waiting.push("PageInfo".into());
    let (mut reached, mut faults) = (BTreeSet::new(), BTreeSet::new());
    while let Some(view) = waiting.pop() {
        if !reached.insert(view.clone()) {
            continue;
        }
        let (name, is_outside) = (bare(&view), view.starts_with('~'));
        let narrower = conditions(schema, name).map(|condition| table::narrowed(&view, condition));
        for narrower in narrower {
            assert!(
                narrower.starts_with('~') || !is_outside,
                "{view} to {narrower}"
            );
            // From a type with no row nothing can be selected but further fragments.
            waiting.extend(VIEWS.contains_key(&*narrower).then_some(narrower));
        }
        for field in fields_of(schema, name) {
            let Some(entry) = table::entry(&view, &field.name) else {
                continue;
            };
            let path = format!("{name}.{}", field.name);
            let is_leaf = schema.types[field.ty.inner_named_type()].is_leaf();
            let is_safe = match entry.leads {
                // With no selection below it, GitHub refuses the query.
                Leads::Nowhere if !is_leaf => continue,
                Leads::Nowhere if view == "Project" => true,
                Leads::Nowhere if is_outside || has(SHARED, name) => {
                    entry.if_granted || has(IDENTITY, &field.name) || has(TAGS, &path)
                }
                Leads::Nowhere => !has("tempCloneToken bodyHTML bodyText", &field.name),
                Leads::To(next) | Leads::ToConnection(next) => {
                    waiting.push(next.to_owned());
                    next.starts_with('~') || !is_outside && stays(schema, &field.name, next)
                }
            };
            faults.extend((!is_safe).then(|| path.clone()));
            let unknown = field
                .arguments
                .iter()
                .filter(|given| !has(ARGUMENTS, &given.name));
            faults.extend(unknown.map(|given| format!("{path}({})", given.name)));
        }
    }
    assert_eq!(faults, BTreeSet::new());
    let unreached = Vec::from_iter(VIEWS.keys().filter(|name| !reached.contains(**name)));
    assert!(unreached.is_empty(), "no query can use {unreached:?}");
}

#[test]
fn no_interface_allows_more_than_a_type_that_implements_it() {
    let Some(schema) = github_schema() else {
        return;
    };
    let next = |entry: table::Entry| match entry.leads {
        Leads::Nowhere => "",
        Leads::To(view) | Leads::ToConnection(view) => view,
    };
    let mut faults = BTreeSet::new();
    for interface in VIEWS
        .keys()
        .filter(|view| schema.types[bare(view)].is_interface())
    {
        let objects = possible(schema, bare(interface)).into_iter();
        let views = objects.map(|object| table::narrowed(interface, object));
        for view in views.filter(|view| VIEWS.contains_key(&**view)) {
            for field in fields_of(schema, bare(interface)) {
                let Some(wide) = table::entry(interface, &field.name) else {
                    continue;
                };
                let is_leaf = schema.types[field.ty.inner_named_type()].is_leaf();
                let is_harmless = next(wide).is_empty() && (!is_leaf || has(IDENTITY, &field.name));
                let is_covered = table::entry(&view, &field.name).is_some_and(|own| {
                    let leads_no_further = next(wide) == next(own)
                        || !next(own).is_empty() && next(wide).starts_with('~');
                    leads_no_further && (wide.if_granted || !own.if_granted)
                });
                if !is_harmless && !is_covered {
                    faults.insert(format!("{interface}.{} on {view}", field.name));
                }
            }
        }
    }
    assert_eq!(faults, BTreeSet::new());
}

fn stays(schema: &Schema, field: &str, target: &str) -> bool {
    let is_in = |list| possible(schema, target).iter().any(|name| has(list, name));
    // `subject` is the issue or pull request that was commented on, and a repository's classic
    // `projects` are its own.
    (!is_in(SHARED) || has("subject projects", field)) && (!is_in(LINKED) || has(STAYING, field))
}

/// Every type that a fragment on `name` could be narrowed to.
fn conditions<'s>(schema: &'s Schema, name: &str) -> impl Iterator<Item = &'s str> {
    let own = possible(schema, name);
    let overlaps = move |other: &&str| {
        let is_one = |object: &&str| object == other || schema.is_subtype(other, object);
        own.iter().any(is_one)
    };
    schema
        .types
        .keys()
        .map(|name| name.as_str())
        .filter(overlaps)
}

fn possible<'s>(schema: &'s Schema, name: &str) -> Vec<&'s str> {
    let objects = schema.types.iter().filter(|(_, kind)| kind.is_object());
    let objects = objects.map(|(object, _)| object.as_str());
    objects
        .filter(|object| *object == name || schema.is_subtype(name, object))
        .collect()
}

fn fields_of<'s>(schema: &'s Schema, name: &str) -> Vec<&'s FieldDefinition> {
    let fields = match &schema.types[name] {
        ExtendedType::Object(object) => &object.fields,
        ExtendedType::Interface(interface) => &interface.fields,
        _ => return Vec::new(),
    };
    fields.values().map(|field| &***field).collect()
}

fn bare(view: &str) -> &str {
    view.trim_start_matches('~')
}

fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}
