//! Containment of one `[[http]]` rule.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::{Covering, Excess, Judged, Pair, conditions, nested};
use crate::grant::{Budget, Grant, HttpRule, McpRule, Route, ceiling::Guard, decide::Routes};

/// What the inner rules so far draw from the outer ones.
#[derive(Default)]
pub struct Charges {
    pub covering: Covering,
    /// By the outer rule's place.
    writes: BTreeMap<Arc<str>, u64>,
}

/// An inner rule, and the rules that can decide on the same requests.
#[derive(Clone)]
struct Peers<'a> {
    top: &'a Pair<'a>,
    rule: &'a HttpRule,
    own: Vec<&'a HttpRule>,
    wider: Vec<&'a HttpRule>,
}

/// One of a rule's lists, and its key.
type List = (&'static str, Routes);

const READ: List = ("read", |rule| &rule.read);
const WRITE: List = ("write", |rule| &rule.write);
const WEBSOCKET: List = ("websocket", |rule| &rule.websocket);
const WRITE_TOOLS: List = ("mcp.write", McpRule::write_tools);

pub fn judge(
    top: &Pair,
    rule: &HttpRule,
    inner: &Grant,
    outer: &Grant,
    charges: &mut Charges,
) -> Judged {
    let HttpRule {
        place,
        service,
        read: _,
        write: _,
        websocket: _,
        mcp,
        tunnel,
        budget,
        // `extras_fit` has these.
        redirects: _,
        keep: _,
    } = rule;
    let all = Peers {
        top,
        rule,
        own: inner.http.iter().map(|rule| &**rule).collect(),
        wider: outer.http.iter().map(|rule| &**rule).collect(),
    };
    let peers = all.only(|other| other.service == *service);
    let key = if service.declared { "service" } else { "host" };
    let pair = peers.first(key, || format!("no rule names {}", service.name))?;
    pair.permission("tunnel", *tunnel, peers.fitting().any(|rule| rule.tunnel))?;
    peers.cover(&pair, WEBSOCKET)?;
    peers.cover_reads(&pair, READ, WRITE)?;
    top.go_on(peers.keep_off_mcp_endpoints())?;
    nested::judge(top, (place, service), (inner, outer), |prefix| {
        rule.routes().any(|route| route.can_match_below(prefix))
    })?;
    conditions::of_http(top, rule, inner, outer)?;
    let mut writing = vec![(peers.clone(), WRITE)];
    if let Some(
        own @ McpRule {
            endpoint,
            read: _,
            write: _,
            prompts: _,
            resources: _,
            locations: _,
        },
    ) = mcp
    {
        let peers = peers.only(|other| serves_at(other, endpoint));
        let why = || format!("no rule has an MCP server at {}", endpoint.path());
        let pair = peers.first("mcp.path", why)?;
        peers.cover(&pair, ("mcp.prompts", McpRule::prompts))?;
        peers.cover_resources(&pair, own)?;
        peers.cover_reads(&pair, ("mcp.read", McpRule::read_tools), WRITE_TOOLS)?;
        writing.push((peers, WRITE_TOOLS));
    }
    let mut payers = peers.gates_of_streams();
    payers.extend(peers.payer(&writing)?);
    // An exception can lift the want of a payer, and must not shed an approval with it.
    for gate in writing
        .iter()
        .flat_map(|(peers, (_, list))| peers.gates(*list))
    {
        top.at(place, &gate.place).approval(budget, &gate.budget)?;
    }
    payers.sort_by_key(|wider| &wider.place);
    payers.dedup_by_key(|wider| &wider.place);
    (payers.iter()).try_for_each(|wider| charges.add(&top.at(place, &wider.place), budget, wider))
}

/// Observing passes any GET that is not one of the inner grant's own writes.
pub fn observes_no_write(inner: &Grant, outer: &Grant) -> Judged {
    for wider in outer.http.iter().filter(|_| inner.observing.is_some()) {
        let peers = inner.http.iter().filter(|own| own.service == wider.service);
        let kept = Vec::from_iter(peers.flat_map(|own| &own.write).map(Route::to_string));
        let is_observed = |write: &&Route| {
            matches!(write.method(), None | Some("GET" | "HEAD"))
                && !kept.contains(&write.to_string())
        };
        if let Some(write) = wider.write.iter().find(is_observed) {
            return Err(Excess {
                key: "observe".into(),
                bound: format!("{}.write", wider.place),
                why: format!("it takes in \"{write}\", which must count as a write"),
            });
        }
    }
    Ok(())
}

impl<'a> Peers<'a> {
    fn only(&self, keeps: impl Fn(&&HttpRule) -> bool) -> Self {
        let mut kept = self.clone();
        kept.own.retain(&keeps);
        kept.wider.retain(&keeps);
        kept
    }

    /// The outer rule to show beside a key that no rule covers. `key` is what found the peers.
    fn first(&self, key: &str, why: impl FnOnce() -> String) -> Result<Pair<'a>, Excess> {
        match self.fitting().next().or(self.wider.first().copied()) {
            Some(wider) => self.extras_fit(self.top, wider),
            None => {
                let excess = Excess {
                    key: format!("{}.{key}", self.rule.place),
                    bound: "http".into(),
                    why: why(),
                };
                self.top.fail(excess, None)?;
                Ok(self.top.at(&self.rule.place, "http"))
            }
        }
    }

    fn fitting(&self) -> impl DoubleEndedIterator<Item = &'a HttpRule> {
        let wider = self.wider.iter().copied();
        wider.filter(|wider| self.extras_fit(&self.top.trial(), wider).is_ok())
    }

    fn extras_fit(&self, top: &Pair<'a>, wider: &HttpRule) -> Result<Pair<'a>, Excess> {
        let (own, pair) = (self.rule, top.at(&self.rule.place, &wider.place));
        pair.each("redirects", &own.redirects, |to| {
            wider.redirects.contains(to)
        })?;
        pair.each("keep", &own.keep, |name| wider.keep.contains(name))?;
        Ok(pair)
    }

    fn cover(&self, pair: &Pair, (key, routes): List) -> Judged {
        pair.each(key, routes(self.rule), |route| {
            (self.fitting().flat_map(routes)).any(|wider| route.is_within(wider))
        })
    }

    /// What the outer grant counts as a write, the inner one may not take as a read.
    fn cover_reads(&self, pair: &Pair, (key, reads): List, (bound, writes): List) -> Judged {
        self.cover(pair, (key, reads))?;
        for (index, route) in reads(self.rule).iter().enumerate() {
            let is_taken = |write: &&Route| {
                let outranks = |read: &Route| read.narrowness() > write.narrowness();
                let is_outranked = |read: &Route| route.is_within(read) && outranks(read);
                let is_same = |own: &Route| own.to_string() == write.to_string();
                route.may_overlap(write)
                    && !self.fitting().flat_map(reads).any(is_outranked)
                    && (outranks(route) || !self.own.iter().copied().flat_map(writes).any(is_same))
            };
            for wider in &self.wider {
                if let Some(write) = writes(wider).iter().find(is_taken) {
                    let excess = Excess {
                        key: format!("{}.{key}[{index}]", self.rule.place),
                        bound: format!("{}.{bound}", wider.place),
                        why: format!("it takes in \"{write}\", which must count as a write"),
                    };
                    pair.fail(excess, wider.budget.approve.then_some(Guard::Approve))?;
                }
            }
        }
        Ok(())
    }

    fn cover_resources(&self, pair: &Pair, own: &McpRule) -> Judged {
        pair.each("mcp.resources", &own.resources, |route| {
            let mut same = own
                .resource_pairs()
                .filter(|(it, _)| it.path() == route.path());
            same.all(|(whole, location)| {
                let wider = self.fitting().flat_map(|rule| &rule.mcp);
                (wider.flat_map(McpRule::resource_pairs))
                    .any(|wider| whole.is_within(wider.0) && location.is_within(wider.1))
            })
        })
    }

    /// A route would send there, unread, whatever the outer grant allows only tool by tool.
    fn keep_off_mcp_endpoints(&self) -> Judged {
        let servers = self.wider.iter();
        for (wider, mcp) in servers.filter_map(|rule| Some((rule, rule.mcp.as_ref()?))) {
            // The inner grant then keeps its own wildcards off it.
            let is_read = self.own.iter().any(|own| serves_at(own, &mcp.endpoint));
            for ((key, routes), method, covering) in [
                (READ, "POST", &[READ, WRITE][..]),
                (WRITE, "POST", &[READ, WRITE]),
                (WEBSOCKET, "GET", &[WEBSOCKET]),
            ] {
                let is_named = |route: &Route| {
                    let lists = covering
                        .iter()
                        .flat_map(|(_, routes)| self.fitting().flat_map(routes));
                    (lists.filter(|wider| mcp.is_told_from(wider)))
                        .any(|wider| route.is_within(wider))
                };
                let may_call = |route: &Route| {
                    route.method().is_none_or(|own| own == method)
                        && mcp.may_be_reached_by(route)
                        && (!is_read || mcp.is_told_from(route))
                        && !is_named(route)
                };
                if routes(self.rule).iter().any(may_call) {
                    return Err(Excess {
                        key: format!("{}.{key}", self.rule.place),
                        bound: format!("{}.mcp.path", wider.place),
                        why: "it reaches an MCP server, whose tools need `mcp`".into(),
                    });
                }
            }
        }
        Ok(())
    }

    /// With `approve`, opening a WebSocket or a tunnel is a write.
    fn gates_of_streams(&self) -> Vec<&'a HttpRule> {
        let first = |rules: &[&'a HttpRule]| rules.iter().copied().find(|rule| rule.tunnel);
        let tunnels = first(&self.own).is_some_and(|own| own.place == self.rule.place);
        let mut gates = self.gates(|rule| &rule.websocket);
        gates.extend(first(&self.wider).filter(|wider| tunnels && wider.budget.approve));
        gates
    }

    /// The outer rules with `approve` that can decide on a request of this list.
    fn gates(&self, list: Routes) -> Vec<&'a HttpRule> {
        let gates = self.wider.iter().copied().filter(|it| it.budget.approve);
        let decides = |gate: &&HttpRule| {
            (list(self.rule).iter()).any(|route| self.may_decide(gate, route, list))
        };
        gates.filter(decides).collect()
    }

    /// The rule has one budget, so one outer rule must cover all its writes, if it has any.
    fn payer(&self, writing: &[(Self, List)]) -> Result<Option<&'a HttpRule>, Excess> {
        let rule = self.rule;
        let covered = |wider: &&HttpRule| {
            let charged = writing.iter().flat_map(|(peers, (_, routes))| {
                (routes(rule).iter()).filter(|route| peers.charge(route, wider, *routes))
            });
            (charged.count(), wider.writes(), wider.place == rule.place)
        };
        let writes = writing
            .iter()
            .any(|(_, (_, routes))| !routes(rule).is_empty());
        let Some(wider) = self.fitting().rev().max_by_key(covered).filter(|_| writes) else {
            return Ok(None);
        };
        let pair = self.top.at(&rule.place, &wider.place);
        for (peers, (key, routes)) in writing {
            pair.each(key, routes(rule), |route| {
                peers.charge(route, wider, *routes)
            })?;
        }
        Ok(Some(wider).filter(|wider| covered(wider).0 > 0))
    }

    /// The outer grant charges a write to its narrowest route, and so must the inner one.
    fn charge(&self, route: &Route, to: &HttpRule, writes: Routes) -> bool {
        let mut others = self.wider.iter().filter(|rule| rule.place != to.place);
        self.wider.iter().any(|rule| rule.place == to.place)
            && writes(to).iter().any(|wider| route.is_within(wider))
            && !others.any(|other| self.may_decide(other, route, writes))
    }

    /// Whether the outer grant can choose `wider` for a request that the inner one takes by `route`.
    fn may_decide(&self, wider: &HttpRule, route: &Route, list: Routes) -> bool {
        let covering = ranked(&self.wider, list).filter(|(.., it)| route.is_within(it));
        let floor = covering.map(|(rank, ..)| rank).max();
        let index = self.own.iter().position(|it| it.place == self.rule.place);
        let own = index.map(|index| (route.narrowness(), Reverse(index)));
        // Such requests go to the grant's own copy of the rival, which is judged by itself.
        let is_ceded = |rival: &Route| {
            ranked(&self.own, list)
                .any(|(rank, _, it)| Some(rank) > own && it.to_string() == rival.to_string())
        };
        ranked(&self.wider, list).any(|(rank, rule, rival)| {
            rule.place == wider.place
                && Some(rank) >= floor
                && route.may_overlap(rival)
                && !is_ceded(rival)
        })
    }
}

/// The narrowest route decides, and among equals that of the first rule.
type Rank = ((usize, bool), Reverse<usize>);

fn ranked<'r>(
    rules: &[&'r HttpRule],
    list: Routes,
) -> impl Iterator<Item = (Rank, &'r HttpRule, &'r Route)> {
    rules
        .iter()
        .copied()
        .enumerate()
        .flat_map(move |(index, rule)| {
            (list(rule).iter())
                .map(move |route| ((route.narrowness(), Reverse(index)), rule, route))
        })
}

pub fn serves_at(rule: &HttpRule, endpoint: &Route) -> bool {
    let path = endpoint.path().trim_end_matches('/');
    (rule.mcp.iter()).any(|mcp| mcp.endpoint.path().trim_end_matches('/') == path)
}

impl Charges {
    /// Splitting a rule in two must not double what a ceiling allows.
    fn add(&mut self, pair: &Pair, budget: &Budget, wider: &HttpRule) -> Judged {
        pair.budget(budget, &wider.budget)?;
        let earlier = self.writes.entry(wider.place.clone()).or_default();
        let (all, most) = (*earlier + u64::from(budget.limit), wider.budget.limit);
        let fits = !pair.is_ceiling() || pair.is_open("max_writes") || all <= most.into();
        pair.need(fits, "max_writes", || {
            format!("with the earlier rules for these routes it makes {all}, more than {most}")
        })?;
        *earlier = all;
        self.covering
            .insert(budget.name.clone(), wider.budget.name.clone());
        Ok(())
    }
}
