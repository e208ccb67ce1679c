//! Each task's use of its rules' rates. It outlives the task's attempts, but not the process.

use std::{collections::HashMap, sync::Arc, time::Instant};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use parking_lot::Mutex;

use crate::{
    effect::{Effect, Refusal, TaskName},
    grant::{Conditions, Grant, Permit, Rate},
};

/// A subject has one bucket for each rated rule that the task's attempts have used on it.
#[derive(Default)]
pub struct Rates(Mutex<HashMap<SubjectOfTask, Vec<Bucket>>>);

type SubjectOfTask = (TaskName, Arc<str>);

struct Bucket {
    rule: Arc<Conditions>,
    rate: Rate,
    limiter: DefaultDirectRateLimiter,
    last_used: Instant,
}

impl Rates {
    pub fn take(&self, grant: &Grant, permit: &Permit) -> Result<(), Refusal> {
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
                .map_or(Ok(()), |rate| self.take_one(grant, rule, rate))
        })
    }

    /// A bucket that has been left alone for its period is as full as a new one.
    pub fn forget_full(&self) {
        self.0.lock().retain(|_, buckets| {
            buckets.retain(|bucket| bucket.last_used.elapsed() < bucket.rate.period);
            !buckets.is_empty()
        });
    }

    fn take_one(&self, grant: &Grant, rule: &Arc<Conditions>, rate: Rate) -> Result<(), Refusal> {
        let mut all = self.0.lock();
        let key = (grant.task.clone(), rule.subject.clone());
        let buckets = all.entry(key).or_default();
        let known = buckets.iter().position(|bucket| bucket.is_for(rule));
        let at = known.unwrap_or_else(|| {
            let is_left = |bucket: &Bucket| !grant.conditions.values().any(|it| bucket.is_for(it));
            let follows = buckets.iter().any(is_left);
            buckets.push(Bucket::new(rule.clone(), rate, follows));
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
    fn is_for(&self, rule: &Conditions) -> bool {
        let own = &self.rule;
        (&own.subject, &own.reach, own.ordinal, own.rate)
            == (&rule.subject, &rule.reach, rule.ordinal, rule.rate)
    }

    /// One that `follows` a rule which is gone starts empty, so that editing a rule refills nothing.
    fn new(rule: Arc<Conditions>, rate: Rate, follows: bool) -> Self {
        let quota = Quota::with_period(rate.interval()).unwrap_or(Quota::per_second(rate.count));
        let limiter = RateLimiter::direct(quota.allow_burst(rate.count));
        if follows {
            let _ = limiter.check_n(rate.count);
        }
        Self {
            rule,
            rate,
            limiter,
            last_used: Instant::now(),
        }
    }
}
