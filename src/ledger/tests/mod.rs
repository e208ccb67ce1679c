mod budgets;
mod crashes;
mod disk;
pub mod format;
mod model;
mod retention;
mod retries;
mod stores;
pub mod support;
