mod budgets;
mod crashes;
mod disk;
mod model;
mod retention;
mod retries;
mod support;
