//! GitHub's OpenAPI description: which operation a request is, and whether its body fits.

use std::path::Path;
use std::sync::OnceLock;

use serde_json::Value;

pub struct Description(Value);

pub struct Operation<'d> {
    /// Such as `pulls/create`.
    pub id: &'d str,
    pub method: String,
    /// Such as `/repos/{owner}/{repo}/pulls`.
    pub template: &'d str,
    definition: &'d Value,
}

impl Description {
    pub fn load(path: &Path) -> &'static Self {
        static LOADED: OnceLock<Description> = OnceLock::new();
        LOADED.get_or_init(|| Self(serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()))
    }

    pub fn operations(&self) -> impl Iterator<Item = Operation<'_>> {
        entries(&self.0["paths"]).flat_map(|(template, methods)| {
            entries(methods).map(move |(method, definition)| Operation {
                id: definition["operationId"].as_str().unwrap(),
                method: method.to_ascii_uppercase(),
                template,
                definition,
            })
        })
    }

    /// The operation whose template says most about the path, and the values of its parameters.
    pub fn find(&self, method: &str, path: &str) -> Option<(Operation<'_>, Vec<String>)> {
        let method = if method == "HEAD" { "GET" } else { method };
        self.operations()
            .filter(|operation| operation.method == method)
            .filter_map(|operation| {
                parameters(operation.template, path).map(|found| (operation, found))
            })
            .max_by_key(|(operation, _)| {
                operation
                    .template
                    .split('/')
                    .filter(|part| !part.contains('{'))
                    .count()
            })
    }

    pub fn admits(&self, operation: &Operation<'_>, body: &Value) -> bool {
        let described = &operation.definition["requestBody"];
        match body {
            Value::Null => described["required"] != true,
            body => self.fits(body, &described["content"]["application/json"]["schema"]),
        }
    }

    /// Stricter than JSON Schema in one way: a field that is not described does not fit.
    fn fits(&self, value: &Value, schema: &Value) -> bool {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.fits(value, self.0.pointer(&reference[1..]).unwrap());
        }
        let choices = schema["oneOf"].as_array().or(schema["anyOf"].as_array());
        if let Some(choices) = choices.filter(|_| schema["properties"].is_null()) {
            return choices.iter().any(|choice| self.fits(value, choice));
        }
        let is_listed = schema["enum"]
            .as_array()
            .is_none_or(|all| all.contains(value));
        match (value, schema["type"].as_str()) {
            (Value::Null, _) => schema["nullable"] == true,
            (Value::String(_), Some("string")) | (Value::Bool(_), Some("boolean")) => is_listed,
            (Value::Number(number), Some("integer")) => number.is_i64(),
            (Value::Array(items), Some("array")) => {
                items.iter().all(|item| self.fits(item, &schema["items"]))
            }
            (Value::Object(fields), Some("object")) => {
                let mut required = schema["required"].as_array().into_iter().flatten();
                required.all(|name| fields.contains_key(name.as_str().unwrap()))
                    && fields
                        .iter()
                        .all(|(name, field)| self.fits(field, &schema["properties"][name]))
            }
            _ => false,
        }
    }
}

impl Operation<'_> {
    /// The description's first example of a request's body, as JSON.
    pub fn example(&self) -> Option<String> {
        let examples = &self.definition["requestBody"]["content"]["application/json"]["examples"];
        Some(
            examples
                .as_object()?
                .values()
                .next()?
                .get("value")?
                .to_string(),
        )
    }
}

fn parameters(template: &str, path: &str) -> Option<Vec<String>> {
    let (mut names, mut found) = (path.split('/'), Vec::new());
    let parts: Vec<_> = template.split('/').collect();
    let spare = path.split('/').count().checked_sub(parts.len())?;
    for part in parts {
        let spans = matches!(
            part,
            "{path}" | "{ref}" | "{basehead}" | "{branch}" | "{dir}"
        );
        let name = names
            .by_ref()
            .take(if spans { spare + 1 } else { 1 })
            .collect::<Vec<_>>()
            .join("/");
        match part {
            _ if part == name => {}
            _ if part.starts_with('{') && !part.contains("...") => {
                found.push(
                    percent_encoding::percent_decode_str(&name)
                        .decode_utf8()
                        .ok()?
                        .into(),
                );
            }
            _ => return None,
        }
    }
    names.next().is_none().then_some(found)
}

fn entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let entries = object.as_object().unwrap().iter();
    entries.map(|(name, value)| (name.as_str(), value))
}
