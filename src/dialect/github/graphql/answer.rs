//! The fields that we add to a request, and what they decide in its answer.
//!
//! Each is under a key that no client may use, so an answer says by itself how to filter it.

use bytes::Bytes;
use serde_json::{Map, Value};

use super::Granted;
use crate::effect::{Code, Refusal};

/// The start of every key and variable of ours. None of them reaches the client.
pub const OURS: &str = "effectgate";
/// Put before the key of a field that is null unless its object is in a granted repository.
pub const IF_GRANTED: &str = "effectgateIf_";
pub const HOME: &str = "effectgateHome: repository{nameWithOwner}";
pub const OWN_NAME: &str = "effectgateName: nameWithOwner";
pub const FILLER: &str = "effectgateFiller: __typename";
/// Makes a search result vanish unless it is in a granted repository.
pub const ONLY_IF_GRANTED: &str = "effectgateFound: __typename \
    ... on Repository{effectgateName: nameWithOwner} \
    ... on RepositoryNode{effectgateHome: repository{nameWithOwner}}";

/// A whole answer, as the client may see it.
pub fn filtered(body: &[u8], granted: &Granted) -> Result<Bytes, Refusal> {
    let mut answer: Value = serde_json::from_slice(body).map_err(|_| {
        let message = "The answer to a GraphQL request was not JSON, so it could not be checked.";
        Refusal::new(Code::UpstreamFailed, message)
    })?;
    if let Some(data) = answer.get_mut("data") {
        filter(data, granted);
    }
    let errors = answer.get_mut("errors").and_then(Value::as_array_mut);
    let paths = (errors.into_iter().flatten()).filter_map(|error| error.get_mut("path"));
    for step in paths.filter_map(Value::as_array_mut).flatten() {
        if let Some(key) = step.as_str().and_then(|key| key.strip_prefix(IF_GRANTED)) {
            *step = key.into();
        }
    }
    Ok(answer.to_string().into())
}

/// False if the nearest entry of a list must go: a search result, or the edge that holds it.
pub fn filter(value: &mut Value, granted: &Granted) -> bool {
    let object = match value {
        Value::Object(object) => std::mem::take(object),
        Value::Array(entries) => {
            entries.retain_mut(|entry| filter(entry, granted));
            return true;
        }
        _ => return true,
    };
    let home = (object.get("effectgateHome")).and_then(|home| home.get("nameWithOwner"));
    let home = home.or(object.get("effectgateName"));
    let is_granted = home.is_some_and(|name| granted.shows(name));
    if object.contains_key("effectgateFound") && !is_granted {
        *value = Value::Null;
        return false;
    }
    let (mut shown, mut stays) = (Map::new(), true);
    let mut results_left = None;
    for (key, mut inner) in object {
        let key = match key.strip_prefix(IF_GRANTED) {
            Some(key) if is_granted => key.to_owned(),
            Some(key) => {
                shown.insert(key.to_owned(), Value::Null);
                continue;
            }
            None if key.starts_with(OURS) => continue,
            None => key,
        };
        let length = |list: &Value| list.as_array().map(Vec::len);
        let before = length(&inner);
        stays &= filter(&mut inner, granted);
        results_left = results_left.or(length(&inner).filter(|after| Some(*after) != before));
        shown.insert(key, inner);
    }
    // A search's counts, under whatever keys, would tell of the results that went.
    if let Some(left) = results_left {
        let counts = shown.values_mut().filter(|field| field.as_u64() > Some(0));
        counts.for_each(|count| *count = left.into());
    }
    *value = shown.into();
    stays
}
