//! Each task's use of its rules' rates. It outlives the task's attempts, but not the process.

use std::{collections::HashMap, sync::Arc, time::Instant};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use parking_lot::Mutex;

use crate::{
    effect::{Effect, Refusal, TaskName},
    grant::{Conditions, Permit, Rate},
};

/// A rule has one bucket for each rate that the task's attempts have given it.
#[derive(Default)]
pub struct Rates(Mutex<HashMap<RuleOfTask, Vec<Bucket>>>);

type RuleOfTask = (TaskName, Arc<str>, usize);

struct Bucket {
    rate: Rate,
    limiter: DefaultDirectRateLimiter,
    last_used: Instant,
}

impl Rates {
    pub fn take(&self, task: &TaskName, permit: &Permit) -> Result<(), Refusal> {
        let scope = permit.scope();
        let counts = |rule: &&Arc<Conditions>| match **scope.effect() {
            // The request that pointed to it has been counted.
            Effect::Download => false,
            Effect::LfsObject { .. } => !rule.is_table,
            _ => !rule.is_table || matches!(permit, Permit::Write(_)),
        };
        let mut rules = scope.conditions().iter().filter(counts);
        rules.try_for_each(|rule| {
            rule.rate
                .map_or(Ok(()), |rate| self.take_one(task, rule, rate))
        })
    }

    /// A bucket that has been left alone for its period is as full as a new one.
    pub fn forget_full(&self) {
        self.0.lock().retain(|_, buckets| {
            buckets.retain(|bucket| bucket.last_used.elapsed() < bucket.rate.period);
            !buckets.is_empty()
        });
    }

    fn take_one(&self, task: &TaskName, rule: &Conditions, rate: Rate) -> Result<(), Refusal> {
        let mut all = self.0.lock();
        let key = (task.clone(), rule.subject.clone(), rule.ordinal);
        let buckets = all.entry(key).or_default();
        let known = buckets.iter().position(|bucket| bucket.rate == rate);
        let at = known.unwrap_or_else(|| {
            buckets.push(Bucket::new(rate, !buckets.is_empty()));
            buckets.len() - 1
        });
        let bucket = &mut buckets[at];
        bucket.last_used = Instant::now();
        bucket.limiter.check().map_err(|until| {
            rate.exceeded(rule, until.wait_time_from(bucket.limiter.clock().now()))
        })
    }
}

impl Bucket {
    /// One that `follows` another starts empty, so that editing a rate refills nothing.
    fn new(rate: Rate, follows: bool) -> Self {
        let quota = Quota::with_period(rate.interval()).unwrap_or(Quota::per_second(rate.count));
        let limiter = RateLimiter::direct(quota.allow_burst(rate.count));
        if follows {
            let _ = limiter.check_n(rate.count);
        }
        Self {
            rate,
            limiter,
            last_used: Instant::now(),
        }
    }
}
