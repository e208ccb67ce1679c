//! The named fields of a forge write, from its JSON or form body and its query.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Request, Route, client_credentials::is_credential_field, json};
use crate::effect::{Refusal, RepoName, quoted};

const MOST_FIELDS: usize = 1000;

/// Names are in lower case, as Go's decoder ignores case.
pub struct Fields(BTreeMap<String, Value>);

impl Fields {
    /// Classifies by the request's fields. Any that `build` does not take is refused.
    pub fn route(
        request: &Request,
        repo: RepoName,
        build: impl FnOnce(RepoName, &mut Self) -> Result<Route, Refusal> + Send + 'static,
    ) -> Route {
        let request = request.clone();
        Route::body(Some(repo.clone()), move |body| {
            let mut fields = Self::read(&request, body)?;
            let route = build(repo, &mut fields)?;
            fields.finish().map(|()| route)
        })
    }
    pub fn read(request: &Request, body: &[u8]) -> Result<Self, Refusal> {
        let mut fields = Self(BTreeMap::new());
        fields.add_form(request.target.query().unwrap_or_default().as_bytes())?;
        let use_json = "Send the fields as JSON, with Content-Type: application/json.";
        match request.media_type().as_deref() {
            _ if body.is_empty() => {}
            Some(kind) if kind == "application/json" || kind.ends_with("+json") => {
                fields.add_object(json::parse(body)?)?;
            }
            Some("application/x-www-form-urlencoded")
                if body.trim_ascii_start().starts_with(b"{") =>
            {
                return Err(
                    Refusal::ambiguous("The body looks like JSON but is sent as a form.")
                        .next(use_json),
                );
            }
            Some("application/x-www-form-urlencoded") => fields.add_form(body)?,
            kind => {
                let message = format!(
                    "A body of type {} can't be checked.",
                    quoted(kind.unwrap_or("none"))
                );
                return Err(Refusal::ambiguous(message).next(use_json));
            }
        }
        Ok(fields)
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>, Refusal> {
        match self.0.remove(name) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(Refusal::ambiguous(format!(
                "The field {name} must be text."
            ))),
        }
    }

    /// A form has only text, so `true` and `"true"` are the same.
    pub fn flag(&mut self, name: &str) -> Result<Option<bool>, Refusal> {
        self.scalar(name, "true or false")
    }

    pub fn number(&mut self, name: &str) -> Result<Option<u64>, Refusal> {
        self.scalar(name, "a whole number")
    }

    /// The entries of a list, or the one value that stands in its place.
    pub fn list(&mut self, name: &str) -> Option<Vec<Value>> {
        match self.0.remove(name)? {
            Value::Null => None,
            Value::Array(entries) => Some(entries),
            one => Some(vec![one]),
        }
    }

    pub fn texts(&mut self, name: &str) -> Result<Option<Vec<String>>, Refusal> {
        let texts = self
            .list(name)
            .map(|entries| serde_json::from_value(entries.into()));
        texts
            .transpose()
            .map_err(|_| Refusal::ambiguous(format!("The field {name} must be a list of text.")))
    }

    /// The fields of an object inside the body.
    pub fn of(object: Value) -> Result<Self, Refusal> {
        let mut fields = Self(BTreeMap::new());
        fields.add_object(object).map(|()| fields)
    }

    /// Reads an object, which a form spells `name[key]=value`. What `read` leaves is refused.
    pub fn nested<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        let mut inner = Self::of(self.0.remove(name).unwrap_or_default())?;
        let start = format!("{name}[");
        for (key, value) in self.0.extract_if(.., |key, _| key.starts_with(&start)) {
            inner.add(&key[start.len()..].replacen(']', "", 1), value)?;
        }
        if inner.0.is_empty() {
            return Ok(None);
        }
        let read = read(&mut inner)?;
        inner.finish().map(|()| Some(read))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_null())
    }

    fn scalar<T: std::str::FromStr>(
        &mut self,
        name: &str,
        expected: &str,
    ) -> Result<Option<T>, Refusal> {
        let text = match self.0.remove(name) {
            None | Some(Value::Null) => return Ok(None),
            Some(Value::String(text)) => text,
            Some(other) => other.to_string(),
        };
        text.parse()
            .map(Some)
            .map_err(|_| Refusal::ambiguous(format!("The field {name} must be {expected}.")))
    }

    fn add_object(&mut self, object: Value) -> Result<(), Refusal> {
        let object = match object {
            Value::Object(object) => object,
            // Go clients send this where there is nothing to set.
            Value::Null => return Ok(()),
            _ => return Err(Refusal::ambiguous("Expected a JSON object.")),
        };
        object
            .into_iter()
            .try_for_each(|(name, value)| self.add(&name, value))
    }

    /// A marker would make an empty body look filled, so the forge's own check is made here.
    pub fn required_text(&mut self, name: &str) -> Result<String, Refusal> {
        let text = self.text(name)?.filter(|text| !text.trim().is_empty());
        text.ok_or_else(|| Refusal::ambiguous(format!("The field {name} is missing or empty.")))
    }

    /// Refuses any field that was not taken, except the empty ones that SDKs always send.
    pub fn finish(self) -> Result<(), Refusal> {
        match self.0.iter().find(|(_, value)| !is_empty(value)) {
            None => Ok(()),
            Some((name, _)) => Err(Refusal::not_granted(format!(
                "This task may not set {}.",
                quoted(name)
            ))
            .next("Send the request without that field.")),
        }
    }

    fn add_form(&mut self, form: &[u8]) -> Result<(), Refusal> {
        if percent_encoding::percent_decode(form)
            .decode_utf8()
            .is_err()
        {
            return Err(Refusal::ambiguous("The form is not UTF-8."));
        }
        form_urlencoded::parse(form).try_for_each(|(name, value)| match name.strip_suffix("[]") {
            Some(name) => self.append(name, value.into()),
            None => self.add(&name, value.into()),
        })
    }

    /// Rails spells a list `name[]=a&name[]=b`.
    fn append(&mut self, name: &str, entry: Value) -> Result<(), Refusal> {
        match self.0.get_mut(name) {
            Some(Value::Array(entries)) if entries.len() < MOST_FIELDS => entries.push(entry),
            Some(Value::Array(_)) => return Err(too_many()),
            _ => self.add(name, vec![entry].into())?,
        }
        Ok(())
    }

    fn add(&mut self, name: &str, value: Value) -> Result<(), Refusal> {
        if is_credential_field(name, value.as_str().unwrap_or_default(), &[])? {
            return Ok(());
        }
        match self.0.insert(name.to_ascii_lowercase(), value) {
            Some(_) => Err(Refusal::ambiguous(format!(
                "The field {} is given twice.",
                quoted(name)
            ))),
            None if self.0.len() > MOST_FIELDS => Err(too_many()),
            None => Ok(()),
        }
    }
}

fn too_many() -> Refusal {
    Refusal::ambiguous(format!("The request has more than {MOST_FIELDS} fields."))
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
    }
}
