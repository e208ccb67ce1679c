mod budgets;
mod crashes;
mod disk;
pub mod format;
mod model;
mod retention;
mod retries;
pub mod support;
