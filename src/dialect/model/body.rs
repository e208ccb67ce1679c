//! Finds in a call's body the models, tools and inputs that it asks for.
//!
//! Vertex and Bedrock serve the other providers' formats, and every provider lets a conversation
//! add tools and inputs deep inside it. So one walk knows every format and visits the whole body,
//! but for the places that hold the client's own data.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value};

use crate::{
    dialect::json,
    effect::{Code, ModelCall, Refusal, fetched_from},
    grant::Preset,
};

/// Of each kind. They go into the audit log, and are compared with each other.
const MOST_NAMES: usize = 64;

/// The keys that no other spelling may hide.
const DECISIVE: [&str; 18] = [
    "api_base",
    "container",
    "conversation",
    "definition",
    "fallbacks",
    "file_data",
    "file_id",
    "file_url",
    "image_url",
    "mcp_servers",
    "model",
    "models",
    "plugins",
    "source",
    "tools",
    "type",
    "url",
    "web_search_options",
];

type Object = Map<String, Value>;

struct Walk {
    call: ModelCall,
    preset: &'static Preset,
    /// Each key of a tool's entry names a tool, whatever else the entry has.
    is_google: bool,
}

pub fn read(
    body: &Value,
    call: ModelCall,
    preset: &'static Preset,
    is_google: bool,
) -> Result<ModelCall, Refusal> {
    if !body.is_object() {
        return Err(Refusal::ambiguous("The body is not a JSON object."));
    }
    let mut walk = Walk {
        call,
        preset,
        is_google,
    };
    walk.value("", body)?;
    if walk.call.metered && walk.call.models.is_empty() {
        return Err(Refusal::ambiguous("The call names no model."));
    }
    // These search the web with no tool declared.
    let searches = |model: &String| {
        ["-search", "deep-research", ":online"]
            .iter()
            .any(|it| model.contains(it))
    };
    if walk.call.metered && walk.call.models.iter().any(searches) {
        walk.tool("web_search")?;
    }
    Ok(walk.call)
}

impl Walk {
    /// `name` is that of the field that holds the value, or its list.
    fn value(&mut self, name: &str, value: &Value) -> Result<(), Refusal> {
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.value(name, item)),
            Value::Object(object) => {
                self.call.stored |= name == "input" && is_reference(object);
                object.iter().try_for_each(|(key, value)| {
                    self.field((name, kind_of(object)), &snake_case(key), value)
                })
            }
            // Gateways take a list of models to try in turn.
            Value::String(model) if matches!(name, "models" | "fallbacks") => {
                note(&mut self.call.models, model)
            }
            _ => Ok(()),
        }
    }

    /// `within` is the name and the `type` of the object that has the field.
    fn field(&mut self, within: (&str, &str), key: &str, value: &Value) -> Result<(), Refusal> {
        if value.is_null() || value.as_array().is_some_and(Vec::is_empty) || is_data(within, key) {
            return Ok(());
        }
        match (within, key, value) {
            (_, "tools", _) | ((_, "tool_definition"), "definition", _) => self.tools(value),
            (_, "system_tool", _) => self.tool(value["name"].as_str().unwrap_or(key)),
            (_, "mcp_servers", _) => self.tool("mcp"),
            (("", _), "container", _) => self.tool("code_execution"),
            (("", _), "plugins", _) => self.tool("plugins"),
            (_, "web_search_options" | "search_parameters", _) => self.tool("web_search"),
            (("" | "fallbacks" | "models" | "requests", _), "model", Value::String(model)) => {
                let bare = model.strip_prefix("models/").filter(|_| self.is_google);
                note(&mut self.call.models, bare.unwrap_or(model))
            }
            // Bedrock counts the tokens of a body that it is given encoded.
            (("invoke_model", _), "body", Value::String(encoded)) => {
                let inner = BASE64_STANDARD.decode(encoded).unwrap_or_default();
                self.value("", &json::parse(&inner)?)
            }
            (_, "file_id" | "file_ids" | "cached_content", _)
            | (("", _), "conversation", _)
            | (("", _), "prompt", Value::Object(_)) => {
                self.call.stored = true;
                Ok(())
            }
            // Base64 has no colon.
            (_, "file_data", Value::String(url)) if url.contains(':') => self.url(url),
            (_, _, Value::String(url)) if is_input(within, key) => self.url(url),
            (_, _, Value::Array(urls))
                if is_input(within, key) && urls.iter().any(Value::is_string) =>
            {
                (urls.iter()).try_for_each(|url| self.url(url.as_str().unwrap_or_default()))
            }
            _ => self.value(key, value),
        }
    }

    fn tools(&mut self, value: &Value) -> Result<(), Refusal> {
        let entry = match value {
            Value::Array(entries) => return entries.iter().try_for_each(|it| self.tools(it)),
            Value::Object(entry) => entry,
            _ => return Err(Refusal::ambiguous("A tool is not a JSON object.")),
        };
        let is_typed = ["type", "name"].iter().any(|key| entry.contains_key(*key));
        let is_keyed = self.is_google || !is_typed;
        for (key, value) in entry.iter().filter(|(_, value)| !value.is_null()) {
            match (snake_case(key).as_str(), value) {
                ("system_tool", _) => self.field(("", ""), "system_tool", value)?,
                ("mcp_servers", _) => self.tool("mcp")?,
                (tool, _) if is_keyed => self.tool(tool)?,
                ("type", Value::String(kind)) if is_confined(kind, entry) => {}
                ("type", Value::String(kind)) => self.tool(family(kind))?,
                ("type", _) => return Err(Refusal::ambiguous("A tool's type is not text.")),
                ("tools", _) => self.tools(value)?,
                ("model", Value::String(model)) => note(&mut self.call.models, model)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn tool(&mut self, name: &str) -> Result<(), Refusal> {
        match self.preset.is_harmless(name) {
            true => Ok(()),
            false => note(&mut self.call.tools, name),
        }
    }

    fn url(&mut self, url: &str) -> Result<(), Refusal> {
        if url.starts_with("data:") {
            return Ok(());
        }
        // No host can be granted for what is not a plain URL.
        note(
            &mut self.call.urls,
            fetched_from(url).as_deref().unwrap_or("*"),
        )
    }
}

/// Schemas, the arguments and results of the client's tools, and the record of what the provider
/// did earlier. The provider acts on none of it.
fn is_data((name, kind): (&str, &str), key: &str) -> bool {
    match key {
        "metadata" | "client_metadata" | "request_metadata" | "part_metadata" | "labels" => true,
        "schema" | "json_schema" | "response_schema" | "response_json_schema" => true,
        "annotations" | "citations" => true,
        "functions" => name.is_empty(),
        "input" => name == "content" && kind.ends_with("tool_use") || name == "tool_use",
        "args" => matches!(name, "function_call" | "tool_call"),
        "arguments" => kind.ends_with("_call"),
        "response" => matches!(name, "function_response" | "tool_response"),
        "json" => name == "content",
        "action" | "results" => kind == "web_search_call",
        "file_id" => kind.ends_with("code_execution_output"),
        _ => false,
    }
}

/// Whether a field's text is an address that the provider would fetch.
fn is_input((name, kind): (&str, &str), key: &str) -> bool {
    let is_address = |name: &str| {
        let last = name.rsplit_once('_').map(|(_, last)| last);
        matches!(last, Some("url" | "uri" | "urls" | "uris"))
    };
    is_address(key)
        || key == "api_base"
        || matches!(key, "url" | "uri")
            && (kind == "url" || is_address(name) || matches!(name, "source" | "s3_location"))
}

/// An item of OpenAI's that stands for a stored one. Its type may be left out.
fn is_reference(item: &Object) -> bool {
    match kind_of(item) {
        "" => item.contains_key("id") && item.get("role").is_none_or(Value::is_null),
        kind => kind == "item_reference",
    }
}

/// A provider's tool in the mode in which it reaches nothing.
fn is_confined(kind: &str, tool: &Object) -> bool {
    let field = |name| tool.get(name).unwrap_or(&Value::Null);
    match kind {
        "web_search" => *field("external_web_access") == false,
        "shell" => field("environment").is_null() || field("environment")["type"] == "local",
        "video_read" => field("execution") == "client",
        _ => false,
    }
}

/// `web_search_20250305` and `web_search_preview` are both `web_search`.
fn family(kind: &str) -> &str {
    match kind.trim_end_matches(|last: char| last.is_ascii_digit() || last == '_') {
        "web_search_preview" => "web_search",
        "mcp_toolset" => "mcp",
        family => family,
    }
}

fn kind_of(object: &Object) -> &str {
    object
        .get("type")
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// Google reads `fileUri` and `file_uri` alike, and some gateways ignore letter case.
fn snake_case(key: &str) -> String {
    let (mut name, mut follows_word) = (String::with_capacity(key.len()), false);
    for character in key.chars() {
        if character.is_uppercase() && follows_word {
            name.push('_');
        }
        follows_word = character.is_lowercase() || character.is_ascii_digit();
        name.extend(character.to_uppercase().flat_map(char::to_lowercase));
    }
    let is_letter = |byte: &u8| *byte != b'_';
    let decisive = DECISIVE.iter().find(|it| {
        it.bytes()
            .filter(is_letter)
            .eq(name.bytes().filter(is_letter))
    });
    decisive.map_or(name, |it| (*it).to_owned())
}

/// As much of a name as is recorded. No real one is longer.
pub fn short(name: &str) -> &str {
    &name[..name.floor_char_boundary(256)]
}

pub fn note(names: &mut Vec<String>, name: &str) -> Result<(), Refusal> {
    if names.iter().any(|noted| noted == short(name)) {
        return Ok(());
    }
    if names.len() == MOST_NAMES {
        let message =
            format!("A call may name {MOST_NAMES} different models, provider's tools or hosts.");
        return Err(Refusal::new(Code::TooLarge, message));
    }
    names.push(short(name).to_owned());
    Ok(())
}
