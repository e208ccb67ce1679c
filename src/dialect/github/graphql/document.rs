//! From a request's body to the one operation that it runs, with one meaning and a bounded size.

use std::{collections::BTreeMap, sync::Arc};

use apollo_compiler::{
    Node,
    ast::{self, Definition, DirectiveList, OperationType},
    parser::Parser,
};
use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::{
    answer::OURS,
    selection::{Argument, Field, Operation, Selection, Variable, fields},
};
use crate::{
    dialect::json,
    effect::{Code, Refusal, quoted},
};

const MOST_TOKENS: usize = 100_000;
const DEEPEST: usize = 48;
/// How much larger than its request an operation may get, as fragments and variables are filled in.
const MOST_GROWTH: usize = 4 << 20;
/// About what a selection or a value takes in memory, besides its text.
const OVERHEAD: usize = 64;

pub fn parse(body: &[u8]) -> Result<(OperationType, Operation), Refusal> {
    let Value::Object(mut request) = json::parse(body)? else {
        let message = "A GraphQL request must be one JSON object, not a batch.";
        return Err(Refusal::ambiguous(message).next("Send each operation by itself."));
    };
    let Some(Value::String(text)) = request.remove("query") else {
        return Err(Refusal::ambiguous("The GraphQL request has no query."));
    };
    let given = match request.remove("variables") {
        // Older clients encode them twice.
        Some(Value::String(text)) if !text.is_empty() => json::parse(text.as_bytes())?,
        other => other.unwrap_or_default(),
    };
    let document = document(text)?;
    let chosen = request.get("operationName").and_then(Value::as_str);
    let operation = choose(&document, chosen.filter(|name| !name.is_empty()))?;
    let mut spreader = Spreader {
        fragments: fragments(&document)?,
        values: BTreeMap::new(),
        room: MOST_GROWTH + 2 * body.len(),
    };
    let variables = spreader.declare(&operation.variables, given)?;
    if !operation.directives.is_empty() {
        return Err(Refusal::ambiguous("An operation may have no directive."));
    }
    let selections = spreader.spread(&operation.selection_set, 0)?;
    let roots = fields(&selections);
    keys_have_one_meaning(&roots)?;
    let checked = Operation {
        name: operation.name.as_ref().map(ToString::to_string),
        variables: Arc::new(variables),
        roots: merged(roots)?,
    };
    Ok((operation.operation_type, checked))
}

fn document(text: String) -> Result<ast::Document, Refusal> {
    let mut parser = Parser::new()
        .recursion_limit(DEEPEST)
        .token_limit(MOST_TOKENS);
    parser.parse_ast(text, "query").map_err(|failure| {
        if parser.recursion_reached() > DEEPEST || parser.tokens_reached() > MOST_TOKENS {
            return too_large();
        }
        let first = failure.errors.iter().next();
        let reason = first.map(|first| first.error.to_string());
        let reason = reason.unwrap_or_default();
        Refusal::ambiguous(format!("The query is not GraphQL: {}.", quoted(&reason)))
    })
}

fn choose<'d>(
    document: &'d ast::Document,
    name: Option<&str>,
) -> Result<&'d ast::OperationDefinition, Refusal> {
    let mut fitting = (document.definitions.iter())
        .filter_map(Definition::as_operation_definition)
        .filter(|operation| name.is_none() || operation.name.as_deref() == name);
    match (fitting.next(), fitting.next()) {
        (Some(operation), None) => Ok(operation),
        _ => Err(
            Refusal::ambiguous("The request does not pick exactly one GraphQL operation.")
                .next("Give each operation a name of its own, and one of them as operationName."),
        ),
    }
}

fn fragments(
    document: &ast::Document,
) -> Result<BTreeMap<&str, &ast::FragmentDefinition>, Refusal> {
    let mut fragments = BTreeMap::new();
    for definition in &document.definitions {
        match definition {
            Definition::OperationDefinition(_) => {}
            Definition::FragmentDefinition(fragment) => {
                if fragments.insert(&*fragment.name, &**fragment).is_some() {
                    return Err(twice("fragment", &fragment.name));
                }
            }
            _ => return Err(Refusal::ambiguous("A query may not define types.")),
        }
    }
    Ok(fragments)
}

struct Spreader<'d> {
    fragments: BTreeMap<&'d str, &'d ast::FragmentDefinition>,
    /// Each variable's value, and its size.
    values: BTreeMap<&'d str, (Value, usize)>,
    room: usize,
}

impl<'d> Spreader<'d> {
    fn declare(
        &mut self,
        definitions: &'d [Node<ast::VariableDefinition>],
        mut given: Value,
    ) -> Result<BTreeMap<String, Variable>, Refusal> {
        let (mut variables, mut values) = (BTreeMap::new(), BTreeMap::new());
        for definition in definitions {
            let name = unreserved(&definition.name)?;
            let given = given.get_mut(name).map(Value::take);
            let mut text = format!("${name}: {}", definition.ty);
            let mut value = Value::Null;
            if let Some(default) = &definition.default_value {
                text = format!("{text} = {}", default.serialize().no_indent());
                value = self.value(default, &mut Vec::new())?;
            }
            let value = given.clone().unwrap_or(value);
            let size = weight(&value);
            if values.insert(name, (value, size)).is_some() {
                return Err(twice("variable", name));
            }
            let definition = text;
            variables.insert(name.to_owned(), Variable { definition, given });
        }
        self.values = values;
        Ok(variables)
    }

    /// A fragment that spreads itself ends at the limit on depth.
    fn spread(&mut self, set: &[ast::Selection], depth: usize) -> Result<Vec<Selection>, Refusal> {
        if depth > DEEPEST {
            return Err(too_large());
        }
        let mut selections = Vec::new();
        for selection in set {
            self.take(0)?;
            let (condition, inner) = match selection {
                ast::Selection::Field(field) if self.includes(&field.directives)? => {
                    selections.push(Selection::Field(self.field(field, depth)?));
                    continue;
                }
                ast::Selection::InlineFragment(inline) if self.includes(&inline.directives)? => {
                    (inline.type_condition.as_ref(), &inline.selection_set)
                }
                ast::Selection::FragmentSpread(spread) if self.includes(&spread.directives)? => {
                    let name = &*spread.fragment_name;
                    let fragment = self.fragments.get(name).copied();
                    let fragment = fragment.ok_or_else(|| undefined("fragment", name))?;
                    (Some(&fragment.type_condition), &fragment.selection_set)
                }
                _ => continue,
            };
            let inner = self.spread(inner, depth + 1)?;
            match condition.filter(|_| !inner.is_empty()) {
                Some(condition) => {
                    self.take(condition.len())?;
                    selections.push(Selection::On(condition.to_string(), inner));
                }
                None => selections.extend(inner),
            }
        }
        Ok(selections)
    }

    fn field(&mut self, field: &ast::Field, depth: usize) -> Result<Field, Refusal> {
        let key = unreserved(field.response_name())?;
        self.take(key.len() + field.name.len())?;
        let mut selections = self.spread(&field.selection_set, depth + 1)?;
        if selections.is_empty() && !field.selection_set.is_empty() {
            // Directives skipped them all, but braces can't be empty.
            selections.push(Selection::Added(super::answer::FILLER));
        }
        let mut arguments = BTreeMap::new();
        for given in &field.arguments {
            self.take(given.name.len())?;
            let mut variables = Vec::new();
            let argument = Argument {
                name: given.name.to_string(),
                value: self.value(&given.value, &mut variables)?,
                text: given.value.serialize().no_indent().to_string(),
                variables,
            };
            if arguments.insert(&given.name, argument).is_some() {
                return Err(twice("argument", &given.name));
            }
        }
        Ok(Field {
            key: key.to_owned(),
            name: field.name.to_string(),
            arguments: arguments.into_values().collect(),
            selections,
        })
    }

    fn includes(&mut self, directives: &DirectiveList) -> Result<bool, Refusal> {
        let mut included = true;
        for directive in directives.iter() {
            let condition = match &directive.arguments[..] {
                [only] if only.name == "if" => self.value(&only.value, &mut Vec::new())?,
                _ => Value::Null,
            };
            included &= match (&*directive.name, condition) {
                ("include", Value::Bool(condition)) => condition,
                ("skip", Value::Bool(condition)) => !condition,
                (name, _) => {
                    return Err(Refusal::ambiguous(format!(
                        "The directive {} is not @include or @skip with one true or false `if`.",
                        quoted(name)
                    )));
                }
            };
        }
        Ok(included)
    }

    fn value(&mut self, value: &ast::Value, used: &mut Vec<String>) -> Result<Value, Refusal> {
        let size = match value {
            ast::Value::Variable(name) => {
                let known = self.values.get(&**name);
                name.len() + known.ok_or_else(|| undefined("variable", name))?.1
            }
            ast::Value::List(_) | ast::Value::Object(_) => 0,
            scalar => scalar.serialize().no_indent().to_string().len(),
        };
        self.take(size)?;
        Ok(match value {
            ast::Value::Null => Value::Null,
            ast::Value::Boolean(flag) => (*flag).into(),
            ast::Value::Enum(name) => name.as_str().into(),
            ast::Value::String(text) => text.as_str().into(),
            ast::Value::Int(number) => json::parse(number.as_str().as_bytes())?,
            ast::Value::Float(number) => json::parse(number.as_str().as_bytes())?,
            ast::Value::Variable(name) => {
                used.push(name.to_string());
                (self.values.get(&**name)).map_or(Value::Null, |(value, _)| value.clone())
            }
            ast::Value::List(items) => {
                let items = items.iter().map(|item| self.value(item, used));
                items.collect::<Result<_, _>>()?
            }
            ast::Value::Object(entries) => {
                let mut object = Map::new();
                for (name, value) in entries {
                    self.take(name.len())?;
                    let value = self.value(value, used)?;
                    if object.insert(name.to_string(), value).is_some() {
                        return Err(twice("input field", name));
                    }
                }
                object.into()
            }
        })
    }

    fn take(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.room = (self.room.checked_sub(bytes + OVERHEAD)).ok_or_else(too_large)?;
        Ok(())
    }
}

/// A server runs the first field of each key with the selections of all. One that did not
/// validate this would apply what was checked for one field to another.
fn keys_have_one_meaning(siblings: &[&Field]) -> Result<(), Refusal> {
    let mut by_key = BTreeMap::<_, (&str, Vec<&Field>)>::new();
    for field in siblings.iter().filter(|field| !field.selections.is_empty()) {
        let (name, below) = (by_key.entry(&field.key)).or_insert((&field.name, Vec::new()));
        if *name != field.name {
            return Err(twice("key", &field.key));
        }
        below.extend(fields(&field.selections));
    }
    (by_key.values()).try_for_each(|(_, below)| keys_have_one_meaning(below))
}

/// Root fields of one key run once. Their arguments say which repository is meant.
fn merged(roots: Vec<&Field>) -> Result<Vec<Field>, Refusal> {
    let mut by_key = IndexMap::<_, Field>::new();
    for root in roots {
        match by_key.get_mut(&root.key) {
            None => drop(by_key.insert(&root.key, root.clone())),
            Some(first) if first.name == root.name && first.arguments == root.arguments => {
                first.selections.extend_from_slice(&root.selections);
            }
            Some(_) => return Err(twice("key", &root.key)),
        }
    }
    if by_key.is_empty() {
        return Err(Refusal::ambiguous("The operation selects nothing."));
    }
    Ok(by_key.into_values().collect())
}

fn weight(value: &Value) -> usize {
    let inner = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(entries) => {
            (entries.iter().map(|(key, value)| key.len() + weight(value))).sum()
        }
        _ => 0,
    };
    OVERHEAD + inner
}

fn unreserved(name: &str) -> Result<&str, Refusal> {
    if name.starts_with(OURS) {
        let message = format!("Aliases and variables may not start with {OURS}.");
        return Err(Refusal::ambiguous(message).next("Choose another name."));
    }
    Ok(name)
}

fn twice(what: &str, name: &str) -> Refusal {
    Refusal::ambiguous(format!("The {what} {} is given twice.", quoted(name)))
}

fn undefined(what: &str, name: &str) -> Refusal {
    Refusal::ambiguous(format!("The {what} {} is not defined.", quoted(name)))
}

fn too_large() -> Refusal {
    let message = format!(
        "The query has more than {MOST_TOKENS} tokens or {DEEPEST} levels, or grows by more than \
         {MOST_GROWTH} bytes as its fragments and variables are filled in."
    );
    Refusal::new(Code::TooLarge, message)
        .next("Split it up, and check that no fragment spreads itself.")
}
