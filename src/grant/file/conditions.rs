//! The keys that every kind of rule has: `label`, `deny_after` and `rate`.

use std::{fmt, marker::PhantomData, sync::Arc};

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

use super::{Reader, fill::Text};
use crate::grant::{Conditions, Mistake};

/// One rule's, as written.
#[derive(Default)]
pub struct ConditionKeys<'a> {
    pub label: Option<Text>,
    pub deny_after: &'a [Text],
    pub rate: Option<&'a Text>,
}

impl Reader<'_> {
    /// `subject` says what the rule is about. It names the rule's rate across attempts.
    pub(super) fn add_conditions(
        &mut self,
        place: &str,
        subject: String,
        keys: ConditionKeys<'_>,
    ) -> Result<(), Mistake> {
        self.add_conditions_within(place, (subject, String::new()), keys)
    }

    /// For a rule that reaches only a part of its subject.
    pub(super) fn add_conditions_within(
        &mut self,
        place: &str,
        (subject, reach): (String, String),
        keys: ConditionKeys<'_>,
    ) -> Result<(), Mistake> {
        if keys.label.is_none() && keys.deny_after.is_empty() && keys.rate.is_none() {
            return Ok(());
        }
        let awaited = |text: &Text| Ok((self.fill.parse(text)?, text.span()));
        let deny_after = keys.deny_after.iter().map(awaited);
        let rate = keys.rate.map(|text| self.fill.parse(text)).transpose()?;
        let twins = self.conditions.values();
        let twins = twins.filter(|other| {
            *other.subject == subject && other.reach == reach && other.rate == rate
        });
        let conditions = Conditions {
            place: place.into(),
            ordinal: twins.count(),
            subject: subject.into(),
            reach,
            label: self.fill.optional(&keys.label)?,
            deny_after: deny_after.collect::<Result<_, Mistake>>()?,
            closed_by_any_label: false,
            rate,
            is_table: place.contains("]."),
        };
        self.conditions.insert(place.into(), Arc::new(conditions));
        Ok(())
    }
}

/// In a `[[repo]]`, `label = "private"` says where data comes from, and `[repo.label]` is about issues.
#[derive(JsonSchema)]
#[serde(untagged)]
pub enum WordOrTable<T> {
    Word(String),
    Table(T),
}

/// A derived untagged enum would lose the place and the reason of a mistake in the table.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for WordOrTable<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = WordOrTable<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("one label, such as \"private\", or the table [repo.label]")
            }

            fn visit_str<E: de::Error>(self, word: &str) -> Result<Self::Value, E> {
                Ok(WordOrTable::Word(word.to_owned()))
            }

            fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Self::Value, M::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(WordOrTable::Table)
            }
        }

        deserializer.deserialize_any(Either(PhantomData))
    }
}
