mod budgets;
mod crashes;
mod disk;
mod format;
mod model;
mod retention;
mod retries;
mod support;
