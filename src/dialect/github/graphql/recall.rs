//! The answer to a mutation that is not sent, because it is applied already or goes another way.

use http::StatusCode;
use serde_json::{Value, json};

use super::{
    answer, nodes,
    selection::{Field, Operation, Selection, fields},
    table::{self, Leads},
    voice::Mutation,
};
use crate::{
    dialect::{Answer, Lookup, Made, Query},
    effect::Refusal,
};

/// A field of the payload that `node` can stand in for.
struct Wanted<'a> {
    /// Where it goes in the payload.
    pointer: String,
    field: &'a Field,
    id: &'a str,
    view: &'static str,
}

impl Mutation {
    /// For a payload that holds no object.
    pub fn answer_from_nothing(&self) -> Answer {
        self.answer(self.outline())
    }

    /// Selects what the client asked of the payload on the objects as they are now.
    pub async fn answer_from_nodes(
        &self,
        forge: &dyn Lookup,
        made: &Made,
    ) -> Result<Option<Answer>, Refusal> {
        let mut payload = self.outline();
        let Some(wanted) = self.wanted(made) else {
            return Ok(None);
        };
        if wanted.is_empty() {
            return Ok(Some(self.answer(payload)));
        }
        let operation = Operation {
            name: None,
            roots: wanted.iter().enumerate().map(as_root).collect(),
            ..self.operation.clone()
        };
        let mut body = operation.body("", None);
        let variables = body["variables"].take();
        let text = body["query"].as_str().unwrap_or_default();
        let query = Query::graphql(forge.service(), text, variables);
        let mut found = nodes::data(forge, query, "what a mutation made").await?;
        answer::filter(&mut found, &self.granted);
        for (index, Wanted { pointer, .. }) in wanted.iter().enumerate() {
            match (
                payload.pointer_mut(pointer),
                found[format!("n{index}")].take(),
            ) {
                (Some(place), object @ Value::Object(_)) => merge(place, object),
                _ => return Ok(None),
            }
        }
        Ok(Some(self.answer(payload)))
    }

    fn answer(&self, payload: Value) -> Answer {
        Answer::json(StatusCode::OK, &json!({"data": {&self.root.key: payload}}))
    }

    /// The payload with every object still null.
    fn outline(&self) -> Value {
        let outline = |field: &Field, type_name: String| match &*field.name {
            "__typename" => json!({&field.key: type_name}),
            "clientMutationId" => json!({&field.key: self.tag}),
            _ => json!({&field.key: null}),
        };
        let mut payload = json!({});
        for field in fields(&self.root.selections) {
            merge(
                &mut payload,
                outline(field, self.spelling.type_name("Payload")),
            );
            if field.name == "commentEdge" {
                for inner in fields(&field.selections) {
                    let inner = outline(inner, "IssueCommentEdge".into());
                    merge(&mut payload[&field.key], inner);
                }
            }
        }
        payload
    }

    /// `None` if the id of what was made is not known. Who acted, an edge's cursor, a commit's
    /// ref and a place in a queue can't be asked for again, and stay null.
    fn wanted<'a>(&'a self, made: &'a Made) -> Option<Vec<Wanted<'a>>> {
        let payload = self.spelling.type_name("Payload");
        let making = self.spelling.makes.map(|making| making.field);
        let mut wanted = Vec::new();
        for field in fields(&self.root.selections) {
            let Some(Leads::To(view)) = table::entry(&payload, &field.name).map(|it| it.leads)
            else {
                continue;
            };
            let id = match &*field.name {
                "actor" | "ref" | "mergeQueueEntry" => continue,
                name if Some(name) == making => made.node.as_deref()?,
                _ => self.subject.as_deref()?,
            };
            let pointer = format!("/{}", field.key);
            if field.name != "commentEdge" {
                wanted.push(Wanted {
                    pointer,
                    field,
                    id,
                    view,
                });
                continue;
            }
            let nodes = fields(&field.selections).into_iter();
            wanted.extend(
                nodes
                    .filter(|inner| inner.name == "node")
                    .map(|field| Wanted {
                        pointer: format!("{pointer}/{}", field.key),
                        field,
                        id,
                        view: "IssueComment",
                    }),
            );
        }
        Some(wanted)
    }
}

fn as_root((index, wanted): (usize, &Wanted<'_>)) -> Field {
    let selections = wanted.field.selections.clone();
    let mut root = Field {
        key: format!("n{index}"),
        name: "node".into(),
        arguments: Vec::new(),
        selections: vec![Selection::On(wanted.view.into(), selections)],
    };
    root.set("id", wanted.id.into());
    root
}

/// Selections of one key add up.
fn merge(into: &mut Value, from: Value) {
    match (into, from) {
        (Value::Object(into), Value::Object(from)) => {
            for (key, value) in from {
                merge(into.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(into), Value::Array(from)) => {
            (into.iter_mut().zip(from)).for_each(|(into, from)| merge(into, from));
        }
        (_, Value::Null) => {}
        (into, from) => *into = from,
    }
}
