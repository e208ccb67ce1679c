//! The kinds of file that people write, and their JSON Schemas, which are derived from the structs
//! that parse them.

use schemars::{
    JsonSchema, Schema,
    generate::SchemaSettings,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Map, Value, json};
use toml::de::DeTable;

use super::SettingsFile;
use crate::grant::{Ceiling, ExceptionTable, GrantFile, likeliest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum FileKind {
    Grant,
    Settings,
    Ceiling,
}

impl FileKind {
    /// Goes by as much of the text as parses, so that broken settings are reported as settings.
    /// A file that could be a grant with no `task` is taken for that, unless its name says otherwise.
    pub fn of(name: &str, text: &str) -> Self {
        let (table, _errors) = DeTable::parse_recoverable(text);
        let keys = || table.get_ref().keys().map(|key| &**key.get_ref());
        let has = |name| keys().any(|key| likeliest(key, [name]).is_some());
        let settings = properties(&mut Self::Settings.schema());
        let repos = table.get_ref().get("repo");
        let repos = repos.and_then(|repos| repos.get_ref().as_array());
        let has_pattern = repos.into_iter().flatten().any(|repo| {
            let name = repo.get_ref().get("name");
            name.is_some_and(|name| name.get_ref().as_str().is_some_and(|it| it.contains('*')))
        });
        // `ttl` is not a misspelt `tls`.
        let rules = properties(&mut Self::Grant.schema());
        let is_a_setting = |key: &str| {
            settings.contains_key(key)
                || likeliest(key, settings.keys()).is_some()
                    && likeliest(key, rules.keys()).is_none()
        };
        if has("task") {
            Self::Grant
        } else if keys().any(is_a_setting) {
            Self::Settings
        } else if has("exception") || has_pattern || name.contains("ceiling") {
            Self::Ceiling
        } else {
            Self::Grant
        }
    }

    pub fn schema(self) -> Value {
        match self {
            Self::Grant => schema_of::<GrantFile>(),
            Self::Settings => schema_of::<SettingsFile>(),
            Self::Ceiling => ceiling_schema(),
        }
    }
}

fn ceiling_schema() -> Value {
    let (mut ceiling, mut exception) = (schema_of::<GrantFile>(), schema_of::<ExceptionTable>());
    let mut rules = properties(&mut ceiling);
    rules.retain(|key, _| !Ceiling::OMITS.contains(&key.as_str()));
    let mut terms = properties(&mut exception);
    terms.extend(rules.clone());
    let table = json!({
        "type": "object",
        "properties": terms,
        "required": exception["required"],
        "additionalProperties": false,
    });
    let list = json!({"description": exception["description"], "type": "array", "items": table});
    rules.insert("exception".into(), list);
    json!({
        "$schema": ceiling["$schema"],
        "title": "effectgate ceiling",
        "description": "The most that any grant may give. A limit that it leaves out is left to the grant.",
        "type": "object",
        "properties": rules,
        "additionalProperties": false,
    })
}

fn properties(schema: &mut Value) -> Map<String, Value> {
    let properties = schema["properties"].as_object_mut();
    properties.map(std::mem::take).unwrap_or_default()
}

/// Draft 7 is the newest that editors' TOML plug-ins agree on.
fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    RecursiveTransform(without_null).transform(&mut schema);
    schema.to_value()
}

/// TOML has no null: an optional key is one that may be left out.
fn without_null(schema: &mut Schema) {
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    for key in ["type", "enum", "anyOf"] {
        if let Some(Value::Array(choices)) = schema.get_mut(key) {
            choices
                .retain(|choice| !choice.is_null() && choice != "null" && choice["type"] != "null");
        }
    }
    if let Some([only]) = schema
        .get("type")
        .and_then(Value::as_array)
        .map(Vec::as_slice)
    {
        schema.insert("type".into(), only.clone());
    }
}
