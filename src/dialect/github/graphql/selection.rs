//! An operation with its fragments spread and its directives applied, and how it is printed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
    sync::Arc,
};

use serde_json::{Map, Value, json};

use crate::effect::Refusal;

#[derive(Clone)]
pub struct Operation {
    pub name: Option<String>,
    pub variables: Arc<BTreeMap<String, Variable>>,
    /// Each has a key of its own.
    pub roots: Vec<Field>,
}

pub struct Variable {
    /// As in `$first: Int = 10`.
    pub definition: String,
    pub given: Option<Value>,
}

#[derive(Clone)]
pub enum Selection {
    Field(Field),
    On(String, Vec<Selection>),
    /// Text of our own, which no client chose.
    Added(&'static str),
}

#[derive(Clone, Default)]
pub struct Field {
    /// Its name in the answer.
    pub key: String,
    pub name: String,
    pub arguments: Vec<Argument>,
    pub selections: Vec<Selection>,
}

#[derive(Clone, PartialEq)]
pub struct Argument {
    pub name: String,
    /// With its variables filled in.
    pub value: Value,
    /// Variables stay variables here, since only the schema can tell an enum from a string.
    pub text: String,
    pub variables: Vec<String>,
}

impl Operation {
    /// The body of a request. `keyword` is `query` or `mutation`; `input` is the type of `$input`
    /// under our own name, whose value the caller adds.
    pub fn body(&self, keyword: &str, input: Option<&str>) -> Value {
        let mut used = BTreeSet::new();
        self.roots.iter().for_each(|root| root.note(&mut used));
        // GitHub refuses a variable that is declared but not used.
        let variables = || (self.variables.iter()).filter(|(name, _)| used.contains(name.as_str()));
        let declared = variables().map(|(_, variable)| variable.definition.as_str());
        let declared = Vec::from_iter(declared.chain(input));
        let given: Map<_, _> = variables()
            .filter_map(|(name, variable)| Some((name.clone(), variable.given.clone()?)))
            .collect();
        let query = format!(
            "{keyword} {}{}{}",
            self.name.as_deref().unwrap_or_default(),
            enclosed(['(', ')'], &declared),
            enclosed(['{', '}'], &self.roots),
        );
        json!({"query": query, "variables": given})
    }
}

impl Field {
    pub fn argument(&self, name: &str) -> &Value {
        let found = self.arguments.iter().find(|given| given.name == name);
        found.map_or(&Value::Null, |argument| &argument.value)
    }

    /// An argument that a check depends on. It is then sent as the literal that was read.
    pub fn pin_text(&mut self, name: &str) -> Result<String, Refusal> {
        let Some(text) = self.argument(name).as_str().map(str::to_owned) else {
            let message = format!("The argument {name} of {} must be a string.", self.name);
            return Err(Refusal::ambiguous(message));
        };
        self.set(name, text.as_str().into());
        Ok(text)
    }

    /// For strings and lists of them, which GraphQL spells as JSON does.
    pub fn set(&mut self, name: &str, value: Value) {
        self.set_text(name, value.to_string());
    }

    pub fn set_text(&mut self, name: &str, text: String) {
        self.arguments.retain(|argument| argument.name != name);
        self.arguments.push(Argument {
            name: name.to_owned(),
            value: Value::Null,
            text,
            variables: Vec::new(),
        });
    }

    fn note<'a>(&'a self, used: &mut BTreeSet<&'a str>) {
        let variables = self.arguments.iter().flat_map(|given| &given.variables);
        used.extend(variables.map(String::as_str));
        for field in fields(&self.selections) {
            field.note(used);
        }
    }
}

/// The fields that land in one object of the answer, under whatever type conditions.
pub fn fields(selections: &[Selection]) -> Vec<&Field> {
    let of_each = selections.iter().flat_map(|selection| match selection {
        Selection::Field(field) => vec![field],
        Selection::On(_, inner) => fields(inner),
        Selection::Added(_) => Vec::new(),
    });
    of_each.collect()
}

impl Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(field) => field.fmt(f),
            Self::On(condition, inner) => {
                write!(f, "... on {condition}{}", enclosed(['{', '}'], inner))
            }
            Self::Added(text) => f.write_str(text),
        }
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.key != self.name {
            write!(f, "{}: ", self.key)?;
        }
        let arguments = enclosed(['(', ')'], &self.arguments);
        let selections = enclosed(['{', '}'], &self.selections);
        write!(f, "{}{arguments}{selections}", self.name)
    }
}

impl Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.text)
    }
}

/// Nothing at all for no items.
fn enclosed([open, close]: [char; 2], items: &[impl Display]) -> impl Display {
    fmt::from_fn(move |f| {
        let Some((first, rest)) = items.split_first() else {
            return Ok(());
        };
        write!(f, "{open}{first}")?;
        rest.iter().try_for_each(|item| write!(f, " {item}"))?;
        write!(f, "{close}")
    })
}
