//! Fills `${name}` into a grant's strings after parsing, so that a value is only ever a literal.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    str::FromStr,
};

use crate::{
    effect::{BadName, Branch, quoted},
    grant::{Mistake, PathPattern, Spanned, mistake::likeliest},
};

pub type Text = Spanned<String>;

pub struct Filler<'a> {
    values: &'a BTreeMap<String, String>,
    /// The whole file.
    source: &'a str,
    used: RefCell<BTreeSet<&'a str>>,
    /// A ceiling has patterns where a grant has names.
    pub is_for_ceiling: bool,
}

impl<'a> Filler<'a> {
    pub fn new(values: &'a BTreeMap<String, String>, source: &'a str) -> Self {
        Self {
            values,
            source,
            used: RefCell::default(),
            is_for_ceiling: false,
        }
    }

    pub fn for_ceiling(values: &'a BTreeMap<String, String>) -> Self {
        Self {
            is_for_ceiling: true,
            ..Self::new(values, "")
        }
    }

    pub fn branch(&self, text: &Text) -> Result<Branch, Mistake> {
        let written: String = self.parse(text)?;
        self.name(&written, text, Branch::pattern)
    }

    /// `written` is what `text` came to.
    pub fn name<N>(
        &self,
        written: &str,
        text: &Text,
        pattern: fn(&str) -> Result<N, BadName>,
    ) -> Result<N, Mistake> {
        let name = pattern(written).map_err(|bad| Mistake::at(text.span(), bad))?;
        if written.contains('*') {
            if !self.is_for_ceiling {
                let message = format!("{} is a pattern, not a name", quoted(written));
                let help = "only a ceiling has patterns; a grant can take a ${name} from --set";
                return Err(Mistake::at(text.span(), message).help(help));
            }
            (written.parse::<PathPattern>()).map_err(|bad| Mistake::at(text.span(), bad))?;
        }
        Ok(name)
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, text: &Text) -> Result<T, Mistake> {
        self.pattern(text, str::to_owned)
    }

    pub fn optional<T: FromStr<Err: Display>>(
        &self,
        text: &Option<Text>,
    ) -> Result<Option<T>, Mistake> {
        text.as_ref().map(|text| self.parse(text)).transpose()
    }

    /// `escape` makes a value stand for itself in the patterns' language.
    pub fn patterns<T: FromStr<Err: Display>>(
        &self,
        texts: &[Text],
        escape: fn(&str) -> String,
    ) -> Result<Vec<T>, Mistake> {
        texts
            .iter()
            .map(|text| self.pattern(text, escape))
            .collect()
    }

    /// A value that nothing uses is most likely a misspelt name.
    pub fn finish(self) -> Result<(), Mistake> {
        let used = self.used.into_inner();
        match self
            .values
            .keys()
            .find(|name| !used.contains(name.as_str()))
        {
            Some(name) => Err(Mistake::anywhere(format!(
                "--set gives {}, but the grant has no ${{{}}}",
                quoted(name),
                name.escape_debug()
            ))),
            None => Ok(()),
        }
    }

    fn also_missing(&self, besides: &str) -> Option<String> {
        // Written out again, it has no comments.
        let text = self.source.parse::<toml::Table>().ok()?.to_string();
        let names = text
            .split("${")
            .skip(1)
            .filter_map(|rest| rest.split_once('}'));
        let mut names = BTreeSet::from_iter(names.map(|(name, _)| name));
        names.retain(|name| *name != besides && !self.values.contains_key(*name));
        let option = |name: &&str| format!(" --set {}=VALUE", name.escape_debug());
        (!names.is_empty()).then(|| names.iter().map(option).collect())
    }

    fn pattern<T: FromStr<Err: Display>>(
        &self,
        text: &Text,
        escape: fn(&str) -> String,
    ) -> Result<T, Mistake> {
        let mistake = |message: String| Mistake::at(text.span(), message);
        let mut pieces = text.get_ref().split("${");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece
                .split_once('}')
                .ok_or_else(|| mistake("`${` has no closing `}`".into()))?;
            let shown = name.escape_debug();
            if self.is_for_ceiling {
                let message = format!("a ceiling has no ${{{shown}}}; write a pattern with `*`");
                return Err(mistake(message));
            }
            let (name, value) = (self.values.get_key_value(name)).ok_or_else(|| {
                let unused = self
                    .values
                    .keys()
                    .filter(|name| !self.used.borrow().contains(name.as_str()));
                let mut missing = mistake(format!("${{{shown}}} needs --set {shown}=VALUE"));
                if let Some(options) = self.also_missing(name) {
                    missing = missing.help(format!("the grant also needs{options}"));
                }
                match likeliest(name, unused) {
                    Some(given) => missing.help(format!("--set gives {}", quoted(&given))),
                    None => missing,
                }
            })?;
            // `docs/${name}/**` with nothing filled in would grant far more than was meant.
            if value.is_empty() {
                return Err(mistake(format!("--set {shown}= gives an empty value")));
            }
            self.used.borrow_mut().insert(name);
            filled.push_str(&escape(value));
            filled.push_str(rest);
        }
        filled
            .parse()
            .map_err(|error: T::Err| mistake(error.to_string()))
    }
}
