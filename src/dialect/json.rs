//! JSON with one meaning: no key twice, nothing after the value, and a bounded size in memory.

use std::{cell::Cell, fmt};

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::effect::{Refusal, quoted};

/// A value takes about forty times the memory of its shortest text.
const MOST_VALUES: usize = 1_000_000;

pub fn parse(body: &[u8]) -> Result<Value, Refusal> {
    strict_json(body, MOST_VALUES).map_err(|error| {
        Refusal::ambiguous(format!("The body is not JSON with one meaning: {error}."))
    })
}

pub fn strict_json(bytes: &[u8], most_values: usize) -> serde_json::Result<Value> {
    let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
    let mut text = serde_json::Deserializer::from_slice(bytes);
    let value = Strict(&Cell::new(0), most_values).deserialize(&mut text)?;
    text.end().map(|()| value)
}

/// Counts the values that it has read, up to the most that it may.
#[derive(Clone, Copy)]
struct Strict<'a>(&'a Cell<usize>, usize);

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: serde::Deserializer<'de>>(self, text: D) -> Result<Value, D::Error> {
        if self.0.replace(self.0.get() + 1) == self.1 {
            return Err(Error::custom(format!("it has more than {} values", self.1)));
        }
        text.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if object.contains_key(&key) {
                return Err(Error::custom(format!(
                    "the key {} appears twice",
                    quoted(&key)
                )));
            }
            object.insert(key, entries.next_value_seed(self)?);
        }
        Ok(object.into())
    }
}
