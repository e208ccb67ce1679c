//! The stand-in's GraphQL API: requests are validated and executed against the published schema.

use std::sync::OnceLock;

use apollo_compiler::resolvers::{Execution, FieldError, ObjectValue, ResolveInfo, ResolvedValue};
use apollo_compiler::schema::{ExtendedType, Type};
use apollo_compiler::validation::Valid;
use apollo_compiler::{ExecutableDocument, Schema};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::state::{State, WHEN, text};
use super::{mutations, nodes};
use crate::support::published;

pub fn github_schema() -> Option<&'static Valid<Schema>> {
    static SCHEMA: OnceLock<Valid<Schema>> = OnceLock::new();
    let path = &published("@octokit/graphql-schema/schema.graphql")?;
    Some(SCHEMA.get_or_init(|| {
        let parsed = Schema::parse(std::fs::read_to_string(path).unwrap(), path);
        Valid::assume_valid(parsed.unwrap_or_else(|errors| errors.partial))
    }))
}

pub fn execute(state: &Mutex<State>, schema: &Valid<Schema>, request: &[u8]) -> Value {
    let request: Value = serde_json::from_slice(request).unwrap();
    run(state, schema, &request).unwrap_or_else(|message| {
        state.lock().misfits.push(format!("{message} in {request}"));
        json!({"errors": [{"message": message}]})
    })
}

fn run(state: &Mutex<State>, schema: &Valid<Schema>, request: &Value) -> Result<Value, String> {
    let document = ExecutableDocument::parse_and_validate(schema, text(&request["query"]), "query");
    let document = document.or_else(|invalid| {
        // GitHub lets fields of different types overlap, and gh relies on it.
        let mut faults = invalid.errors.iter();
        match faults.find(|fault| fault.error.unstable_error_name() != Some("ConflictingFieldType"))
        {
            Some(fault) => Err(fault.error.to_string()),
            None => Ok(Valid::assume_valid(invalid.partial)),
        }
    })?;
    let operation = document.operations.get(request["operationName"].as_str());
    let operation = operation.map_err(|error| error.message().to_string())?;
    let variables = serde_json::from_value(request["variables"].clone()).unwrap_or_default();
    let root = Object {
        state,
        kind: operation.object_type().to_string(),
        fields: json!({}),
    };
    let response = Execution::new(schema, &document)
        .operation(operation)
        .raw_variable_values(&variables)
        .enable_schema_introspection(true)
        .execute_sync(&root);
    Ok(json!(
        response.map_err(|error| error.message().to_string())?
    ))
}

struct Object<'s> {
    state: &'s Mutex<State>,
    kind: String,
    fields: Value,
}

impl ObjectValue for Object<'_> {
    fn type_name(&self) -> &str {
        &self.kind
    }

    fn resolve_field<'a>(
        &'a self,
        info: &'a ResolveInfo<'a>,
    ) -> Result<ResolvedValue<'a>, FieldError> {
        let (name, arguments) = (info.field_name(), json!(info.arguments()));
        let value = match self.kind.as_str() {
            "Mutation" => mutations::apply(&mut self.state.lock(), name, &arguments["input"]),
            kind => nodes::field(
                &mut self.state.lock(),
                (kind, name),
                &self.fields,
                &arguments,
            ),
        };
        let message = format!("Could not resolve {name} with {arguments}.");
        Ok(self.typed(
            value.ok_or(FieldError { message })?,
            &info.field_definition().ty,
            info,
        ))
    }
}

impl<'s> Object<'s> {
    /// Gives a value the shape of its type. What the stand-in does not hold is empty.
    fn typed(&self, value: Value, expected: &Type, info: &ResolveInfo<'_>) -> ResolvedValue<'s> {
        let name = expected.inner_named_type().as_str();
        if expected.is_list() {
            let items = value.as_array().cloned().unwrap_or_default().into_iter();
            let items: Vec<_> = items
                .map(|item| self.typed(item, expected.item_type(), info))
                .collect();
            return ResolvedValue::list(items);
        }
        if value.is_null() && !expected.is_non_null() && !name.ends_with("Connection") {
            return ResolvedValue::null();
        }
        let leaf = match (&info.schema().types[name], value) {
            (ExtendedType::Enum(choices), Value::Null) => json!(choices.values.keys().next()),
            (ExtendedType::Scalar(_), Value::Null) => match name {
                "Boolean" => json!(false),
                "Int" => json!(0),
                "DateTime" => json!(WHEN),
                _ => json!(""),
            },
            (ExtendedType::Enum(_) | ExtendedType::Scalar(_), leaf) => leaf,
            (_, value) => return self.object(value, name),
        };
        ResolvedValue::Leaf(serde_json::from_value(leaf).unwrap())
    }

    /// A node's id stands for the node, and a list for its connection.
    fn object(&self, value: Value, declared: &str) -> ResolvedValue<'s> {
        let fields = match value {
            Value::String(id) => nodes::view(&self.state.lock(), &id).unwrap(),
            Value::Array(nodes) => {
                let edges: Vec<_> = nodes.iter().map(|node| json!({"node": node})).collect();
                json!({"totalCount": nodes.len(), "issueCount": nodes.len(), "nodes": nodes, "edges": edges})
            }
            fields => fields,
        };
        let kind = fields["__typename"].as_str().unwrap_or(declared).to_owned();
        ResolvedValue::object(Object {
            state: self.state,
            kind,
            fields,
        })
    }
}
