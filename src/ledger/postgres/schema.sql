-- Nodes that start together must not trip over each other here.
set local lock_timeout = '4s';
select pg_advisory_xact_lock(1701210726, 0);

-- `stamp` is drawn at random by each commit, so a row with the same stamp is the same row.
create table if not exists effectgate_records (
  key bytea primary key,
  value bytea not null,
  stamp bigint not null
);

-- `committed` is the node's last turn that took effect. No turn up to `fenced` may still do so.
create table if not exists effectgate_nodes (
  id integer primary key,
  seen_at timestamptz not null,
  committed bigint,
  fenced bigint not null default 0
);

-- A node that is killed loses its lock at once. One that is paused or cut off falls silent.
create or replace function effectgate_is_gone_1(node effectgate_nodes) returns boolean
language sql volatile as $$
  select node.seen_at < clock_timestamp() - interval '5 seconds'
      or pg_try_advisory_xact_lock_shared(1701210727, node.id)
$$;

-- Takes the locks, and then either saves the changes or says what the caller had wrong.
create or replace function effectgate_commit_1(
  me integer, turn bigint, assumed_time bigint, buried integer[],
  locks bigint[], exclusive boolean[],
  read_keys bytea[], read_stamps bigint[], prefixes bytea[], counts bigint[],
  new_keys bytea[], new_values bytea[], new_stamp bigint, news text[]
) returns table (finding text, row_key bytea, row_value bytea, number bigint)
language plpgsql volatile
set enable_seqscan = off set enable_hashjoin = off set enable_mergejoin = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
  micros bigint;
begin
  perform case when l.is_exclusive then pg_advisory_xact_lock(l.id) else pg_advisory_xact_lock_shared(l.id) end
    from unnest(locks, exclusive) as l (id, is_exclusive);

  micros := extract(epoch from clock_timestamp()) * 1000000;

  return query
    select 'row', seen.key, r.value, r.stamp
      from unnest(read_keys, read_stamps) as seen (key, stamp)
      left join effectgate_records r on r.key = seen.key
      where r.stamp is distinct from seen.stamp
    union all
    select 'range', seen.prefix, null, null
      from unnest(prefixes, counts) as seen (prefix, size)
      where seen.size <> (select count(*) from effectgate_records r
                          where r.key >= seen.prefix and r.key < seen.prefix || '\xff'::bytea)
    union all
    select 'gone', null, null, n.id
      from effectgate_nodes n where n.id <> me and n.id <> all (buried) and effectgate_is_gone_1(n)
    union all
    select 'late', null, null, micros where abs(micros - assumed_time) > 1000000;
  if found then
    return;
  end if;

  if cardinality(new_keys) > 0 then
    insert into effectgate_nodes as n values (me, clock_timestamp(), turn)
      on conflict (id) do update set committed = turn, seen_at = excluded.seen_at where n.fenced < turn;
    if not found then
      return;
    end if;
    delete from effectgate_records r using unnest(new_keys, new_values) as c (key, value)
      where r.key = c.key and c.value is null;
    insert into effectgate_records
      select c.key, c.value, new_stamp from unnest(new_keys, new_values) as c (key, value) where c.value is not null
      on conflict (key) do update set value = excluded.value, stamp = new_stamp;
    perform pg_notify('effectgate', one) from unnest(news) as one;
  end if;
  if cardinality(buried) > 0 then
    delete from effectgate_nodes n where n.id = any (buried) and effectgate_is_gone_1(n);
  end if;
  return query select 'saved', null::bytea, null::bytea, null::bigint;
end
$$;
