//! The JSON Schema of a point in time.

use schemars::JsonSchema;

/// Stands for a `Timestamp` in `#[schemars(with = "Rfc3339")]`, since schemars has none for it.
#[derive(JsonSchema)]
#[schemars(inline, description = "", extend("format" = "date-time"))]
pub struct Rfc3339(pub String);
