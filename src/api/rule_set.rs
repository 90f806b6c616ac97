//! The rules that a flag, a policy or an annotation turns off.

use std::borrow::Cow;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::finding::Rule;

const FIELDS: &str = "fields";

/// One rule, or `fields` for all the rules about fields.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
#[serde(try_from = "String", into = "&str")]
pub enum RuleName {
    One(Rule),
    Fields,
}

impl RuleName {
    pub fn all() -> impl Iterator<Item = &'static str> {
        Rule::VARIANTS.iter().map(<&str>::from).chain([FIELDS])
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a rule; the rules are {all}", all = RuleName::all().collect::<Vec<_>>().join(", "))]
pub struct UnknownRule(String);

impl FromStr for RuleName {
    type Err = UnknownRule;

    fn from_str(name: &str) -> Result<Self, UnknownRule> {
        if name == FIELDS {
            Ok(Self::Fields)
        } else {
            name.parse().map(Self::One).map_err(|_| UnknownRule(name.into()))
        }
    }
}

impl TryFrom<String> for RuleName {
    type Error = UnknownRule;

    fn try_from(name: String) -> Result<Self, UnknownRule> {
        name.parse()
    }
}

impl From<RuleName> for &'static str {
    fn from(name: RuleName) -> Self {
        match name {
            RuleName::One(rule) => rule.into(),
            RuleName::Fields => FIELDS,
        }
    }
}

impl JsonSchema for RuleName {
    fn schema_name() -> Cow<'static, str> {
        "RuleName".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": Self::all().collect::<Vec<_>>()})
    }
}

/// It has one bit for each rule, since one is kept for every object.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RuleSet(u32);

impl RuleSet {
    pub fn new(names: impl IntoIterator<Item = RuleName>) -> Self {
        let mut bits = 0;
        for name in names {
            for rule in Rule::VARIANTS {
                if name == RuleName::One(*rule) || (name == RuleName::Fields && rule.is_about_fields()) {
                    bits |= 1 << *rule as u32;
                }
            }
        }
        Self(bits)
    }

    /// The rules in the values of `IGNORE_RULES` annotations. A field check reports the names that are no rules.
    pub fn of_annotations<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(values.into_iter().flat_map(names_in).flatten())
    }

    pub fn contains(self, rule: Rule) -> bool {
        self.0 & (1 << rule as u32) != 0
    }
}

/// The names in a list such as `link-collision, fields`.
pub fn names_in(list: &str) -> impl Iterator<Item = Result<RuleName, UnknownRule>> {
    list.split([',', ' ', '\n']).filter(|name| !name.is_empty()).map(str::parse)
}
