//! A mutation: each root field is an effect of its own, and is sent as a request of its own.

use http::StatusCode;
use serde_json::{Map, Value, json};

use super::{
    Granted, answer,
    confine::confine_to,
    inputs::{Input, Plan},
    selection::{Field, Operation, Selection},
    spelling::Spelling,
    voice::Mutation,
};
use crate::{
    dialect::{Answer, Call, Lookup, Outbound, Route, fields::Fields, git},
    effect::{Act, Code, Refusal},
};

/// Each costs look-ups before any is decided.
const MOST_ROOTS: usize = 20;

pub fn classify(
    mut operation: Operation,
    outbound: Outbound,
    granted: Granted,
) -> Result<Route, Refusal> {
    let roots = std::mem::take(&mut operation.roots);
    if roots.len() > MOST_ROOTS {
        let message = format!("The request has more than {MOST_ROOTS} mutations.");
        return Err(Refusal::new(Code::TooLarge, message).next("Split it up."));
    }
    let keys = Vec::from_iter(roots.iter().map(|root| root.key.clone()));
    let checked = roots
        .into_iter()
        .map(|root| check(root, &operation, &granted));
    let checked = checked.collect::<Result<Vec<_>, _>>()?;
    Ok(Route::ask(None, move |forge| {
        Box::pin(async move {
            let mut calls = Vec::new();
            for (mutation, fields) in checked {
                calls.push(call(forge, mutation, fields, outbound.bare_copy()).await?);
            }
            Ok(match <[Call; 1]>::try_from(calls) {
                Ok([only]) => only.into(),
                Err(calls) => Route::Several(calls, Box::new(|results| combine(keys, results))),
            })
        })
    }))
}

/// All that can be checked with no look-up.
fn check(
    mut root: Field,
    operation: &Operation,
    granted: &Granted,
) -> Result<(Mutation, Fields), Refusal> {
    let spelling = Spelling::of(&root.name)?;
    let mut fields = match root.arguments.pop() {
        Some(only) if only.name == "input" && root.arguments.is_empty() => Fields::of(only.value)?,
        _ => {
            let message = format!("{} takes one argument, input.", root.name);
            return Err(Refusal::ambiguous(message));
        }
    };
    confine_to(&mut root, &spelling.type_name("Payload"))?;
    let is_push = matches!(&*root.name, "createCommitOnBranch" | "deleteRef");
    granted.require_writer(is_push)?;
    let mutation = Mutation {
        spelling,
        root,
        operation: operation.clone(),
        granted: granted.clone(),
        tag: fields.text("clientmutationid")?,
        subject: None,
    };
    Ok((mutation, fields))
}

async fn call(
    forge: &dyn Lookup,
    mut mutation: Mutation,
    fields: Fields,
    outbound: Outbound,
) -> Result<Call, Refusal> {
    let spelling = mutation.spelling;
    let mut input = Input::new(forge, &mutation.granted, fields);
    let plan = input.plan(spelling).await?;
    let mut sent = input.finish()?;
    mutation.subject = sent[spelling.subject.0].as_str().map(str::to_owned);
    let effect = match plan {
        Plan::Send(effect) => effect,
        Plan::FastForward(repo, pinned) => {
            return pinned.push(forge, repo, mutation.answer_from_nothing());
        }
        Plan::Delete(repo, branch) => {
            let deleted = mutation.answer_from_nothing();
            return git::deletion(forge, repo, branch, deleted).await;
        }
    };
    mutation.granted.asked.extend(effect.repo().cloned());
    let mut root = mutation.root.clone();
    root.set_text("input", "$effectgateInput".into());
    let witness = spelling.makes.map_or(answer::FILLER, |made| made.witness);
    root.selections.push(Selection::Added(witness));
    let operation = Operation {
        roots: vec![root],
        ..mutation.operation.clone()
    };
    let declared = format!("$effectgateInput: {}!", spelling.type_name("Input"));
    let mut body = operation.body("mutation", Some(&declared));
    if let Some(tag) = &mutation.tag {
        sent["clientMutationId"] = tag.as_str().into();
    }
    body["variables"]["effectgateInput"] = sent;
    let outbound = if effect.act().is_some_and(Act::creates) {
        outbound.marked_json_at(body, vec!["variables", "effectgateInput", "body"])?
    } else {
        outbound.json(&body)?
    };
    Ok(Call::new(effect, outbound).voiced(mutation))
}

/// One answer from each root's own. Those after a refusal were not sent.
fn combine(keys: Vec<String>, results: Vec<Result<Answer, Refusal>>) -> Answer {
    let (mut data, mut errors) = (Map::new(), Vec::new());
    let mut results = results.into_iter();
    for key in keys {
        let fault = |message: String| json!({"message": message, "path": [key]});
        let mut payload = Value::Null;
        match results.next() {
            Some(Ok(answer)) => {
                let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
                payload = body["data"][&key].clone();
                errors.extend(body["errors"].as_array().into_iter().flatten().cloned());
                if body.get("data").or(body.get("errors")).is_none() {
                    let message = body["message"].as_str().unwrap_or_default();
                    errors.push(fault(format!("{}: {message}", answer.status)));
                }
            }
            Some(Err(refusal)) => {
                let mut error = fault(refusal.to_string());
                error["extensions"] = json!({"code": refusal.code, "next": refusal.next});
                errors.push(error);
            }
            None => errors.push(fault(
                "Not sent, since an earlier mutation was refused.".into(),
            )),
        }
        data.insert(key, payload);
    }
    let mut whole = json!({"data": data});
    if !errors.is_empty() {
        whole["errors"] = errors.into();
    }
    Answer::json(StatusCode::OK, &whole)
}
