-- The store's tables. The same statements serve SQLite and PostgreSQL. An upgrade sets the changed
-- tables of the older format aside and then runs this file, so each statement may find its work done.

-- Every writer locks the row of its format.
CREATE TABLE IF NOT EXISTS formats (format BIGINT PRIMARY KEY);

-- One row. Each commit that adds entries signs it anew, and gives it the next id.
CREATE TABLE IF NOT EXISTS head (
    id BIGINT PRIMARY KEY,
    state TEXT NOT NULL,
    signature TEXT
);

-- The ledger. `nodes` are the Merkle nodes that the entry completes; `detail` can be erased.
CREATE TABLE IF NOT EXISTS entries (
    idx BIGINT PRIMARY KEY,
    kind TEXT NOT NULL,
    time BIGINT NOT NULL,
    call_id TEXT,
    text TEXT NOT NULL,
    sig TEXT NOT NULL,
    nodes TEXT NOT NULL,
    detail TEXT
);
CREATE INDEX IF NOT EXISTS entries_of_call ON entries (call_id);
CREATE INDEX IF NOT EXISTS changes ON entries (idx) WHERE kind = 'change';
CREATE INDEX IF NOT EXISTS chained_changes ON entries (idx)
    WHERE kind = 'change' AND text NOT LIKE '%"to":{"passport":%';

-- The latest versions of the list of the entries that last changed each agent's passport.
CREATE TABLE IF NOT EXISTS passport_indexes (
    version BIGINT PRIMARY KEY,
    text TEXT NOT NULL
);

-- Every policy and passport that was ever active, by hash.
CREATE TABLE IF NOT EXISTS documents (
    hash TEXT PRIMARY KEY,
    text TEXT NOT NULL
);

-- The key of the hashes that outlive erasure, sealed for each of the ledger's signing keys.
CREATE TABLE IF NOT EXISTS lookup_keys (
    key_id TEXT PRIMARY KEY,
    sealed TEXT NOT NULL
);

-- `progress` is what the call's entries add up to; `state` and `due` repeat parts of it for queries.
-- `due` is set while an attempt has not reported. `duplicate_hash` covers the run, tool, arguments
-- and caller, and `args_hash` the tool and arguments of a call that needed no approval. `session`
-- is a keyed hash, kept while a policy reads memory. Erasure clears all three, and the salt.
CREATE TABLE IF NOT EXISTS calls (
    identity TEXT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    salt TEXT,
    state TEXT NOT NULL,
    due BIGINT,
    progress TEXT NOT NULL,
    reservations TEXT NOT NULL,
    duplicate_hash TEXT,
    args_hash TEXT,
    time BIGINT NOT NULL,
    session TEXT
);
CREATE INDEX IF NOT EXISTS calls_of_session ON calls (session) WHERE session IS NOT NULL;
CREATE INDEX IF NOT EXISTS calls_by_args ON calls (args_hash, time) WHERE args_hash IS NOT NULL;
CREATE INDEX IF NOT EXISTS unreported_calls ON calls (duplicate_hash) WHERE due IS NOT NULL;

-- For doors whose calls have no step: how many identical calls of a run have had their answer.
CREATE TABLE IF NOT EXISTS sequences (
    hash TEXT PRIMARY KEY,
    answered BIGINT NOT NULL
);

-- An index of the requests, which are themselves read from the ledger. `approvers` is a group that
-- may vote, and `wider` may too from `widens` on. It is '' for anybody or for more groups than two,
-- and ' ' for the user alone. `identical_hash` covers the caller besides
-- what `args_hash` does, and erasure clears both. At `due` the request expires or needs a notice.
-- `announced` is when approvers were last told, and `signalled` is 1 if a workflow waits.
CREATE TABLE IF NOT EXISTS requests (
    id TEXT PRIMARY KEY,
    call_id TEXT NOT NULL,
    entry BIGINT NOT NULL,
    state TEXT NOT NULL,
    deadline BIGINT NOT NULL,
    tool TEXT NOT NULL,
    agent TEXT,
    approvers TEXT NOT NULL,
    wider TEXT,
    widens BIGINT,
    args_hash TEXT,
    workflow_id TEXT NOT NULL,
    step TEXT NOT NULL,
    announced BIGINT,
    signalled BIGINT NOT NULL,
    identical_hash TEXT,
    due BIGINT NOT NULL
);
CREATE INDEX IF NOT EXISTS requests_by_state ON requests (state, entry);
CREATE INDEX IF NOT EXISTS waiting_for_group ON requests (approvers, deadline, entry)
    WHERE state = 'waiting';
CREATE INDEX IF NOT EXISTS waiting_for_wider ON requests (wider, deadline, entry, widens)
    WHERE state = 'waiting' AND wider IS NOT NULL;
CREATE INDEX IF NOT EXISTS requests_of_group ON requests (approvers, entry);
CREATE INDEX IF NOT EXISTS requests_of_wider ON requests (wider, entry) WHERE wider IS NOT NULL;
CREATE INDEX IF NOT EXISTS requests_by_args ON requests (args_hash, entry);
CREATE INDEX IF NOT EXISTS requests_by_step ON requests (workflow_id, step);
CREATE INDEX IF NOT EXISTS open_of_agent ON requests (agent, deadline) WHERE state IN ('new', 'waiting');
CREATE INDEX IF NOT EXISTS open_identical ON requests (identical_hash, deadline)
    WHERE state IN ('new', 'waiting');
CREATE INDEX IF NOT EXISTS open_by_due ON requests (due) WHERE state IN ('new', 'waiting');

-- An index of the standing approvals, which are themselves read from the ledger. `scope` is a keyed
-- hash that all calls share which one could cover.
CREATE TABLE IF NOT EXISTS standing_approvals (
    request TEXT PRIMARY KEY,
    call_id TEXT NOT NULL,
    scope TEXT NOT NULL,
    until BIGINT NOT NULL
);
CREATE INDEX IF NOT EXISTS standing_by_scope ON standing_approvals (scope, until);
CREATE INDEX IF NOT EXISTS standing_by_end ON standing_approvals (until);

-- The calls that each standing approval has let through, with the entry of the first permit.
CREATE TABLE IF NOT EXISTS standing_calls (
    request TEXT NOT NULL,
    call_id TEXT NOT NULL,
    entry BIGINT NOT NULL,
    PRIMARY KEY (request, call_id)
);

-- What is counted towards each agent's quotas in the latest hour. All without a passport share ''.
CREATE TABLE IF NOT EXISTS hourly_counts (
    agent TEXT NOT NULL,
    name TEXT NOT NULL,
    hour BIGINT NOT NULL,
    count BIGINT NOT NULL,
    PRIMARY KEY (agent, name)
);

-- The `once_per` keys that are taken. `content` covers the arguments and the user.
CREATE TABLE IF NOT EXISTS claims (
    claim TEXT PRIMARY KEY,
    call_id TEXT NOT NULL,
    content TEXT NOT NULL
);

-- What is reserved of each budget. `total` is an exact decimal.
CREATE TABLE IF NOT EXISTS budgets (
    counter TEXT NOT NULL,
    bucket BIGINT NOT NULL,
    total TEXT NOT NULL,
    PRIMARY KEY (counter, bucket)
);

-- Each agent's budgets, with a recent call that drew on each. That call says what is counted.
CREATE TABLE IF NOT EXISTS agent_budgets (
    counter TEXT PRIMARY KEY,
    agent TEXT NOT NULL,
    call_id TEXT NOT NULL,
    time BIGINT NOT NULL
);
CREATE INDEX IF NOT EXISTS budgets_of_agent ON agent_budgets (agent, time);
CREATE INDEX IF NOT EXISTS budgets_by_call ON agent_budgets (call_id);

-- What sessions remember, their rejections too, by keyed hash. `entry` is where a row came from, `number` when it ends, and
-- `tag` authenticates both. A row with a `call_id` is erased with that call, and leaves its `topic`
-- incomplete.
CREATE TABLE IF NOT EXISTS memory (
    hash TEXT PRIMARY KEY,
    entry BIGINT NOT NULL,
    number BIGINT NOT NULL,
    tag TEXT NOT NULL,
    call_id TEXT,
    topic TEXT
);
CREATE INDEX IF NOT EXISTS memory_of_call ON memory (call_id) WHERE call_id IS NOT NULL;

-- The users' messages as JSON strings, in which values of several words are looked for.
CREATE TABLE IF NOT EXISTS said (
    session TEXT NOT NULL,
    entry BIGINT NOT NULL,
    text TEXT NOT NULL,
    tag TEXT NOT NULL,
    call_id TEXT NOT NULL,
    PRIMARY KEY (session, tag)
);
CREATE INDEX IF NOT EXISTS said_with_call ON said (call_id);

-- Messages that are yet to be delivered. `due` is 0 for one to send at once, by any clock.
CREATE TABLE IF NOT EXISTS outbox (
    id TEXT PRIMARY KEY,
    channel TEXT NOT NULL,
    address TEXT NOT NULL,
    text TEXT NOT NULL,
    written BIGINT NOT NULL,
    due BIGINT NOT NULL,
    tries BIGINT NOT NULL
);
CREATE INDEX IF NOT EXISTS outbox_by_channel ON outbox (channel, due, written);
CREATE INDEX IF NOT EXISTS outbox_by_address ON outbox (address);

-- When each destination of notices may next be sent a message.
CREATE TABLE IF NOT EXISTS destinations (
    channel TEXT PRIMARY KEY,
    updated BIGINT NOT NULL,
    paused_until BIGINT NOT NULL,
    refilled BIGINT NOT NULL
);

-- Why a workflow's call could not be decided last, for an hour. Such a call has no entry yet.
CREATE TABLE IF NOT EXISTS facts_failures (
    workflow_id TEXT PRIMARY KEY,
    tool TEXT NOT NULL,
    cause TEXT NOT NULL,
    time BIGINT NOT NULL
);
CREATE INDEX IF NOT EXISTS facts_failures_by_time ON facts_failures (time);

-- The calls whose unknown outcome was announced.
CREATE TABLE IF NOT EXISTS told (
    call_id TEXT PRIMARY KEY
);

-- The last checkpoint that each anchor is known to hold.
CREATE TABLE IF NOT EXISTS anchors (
    name TEXT PRIMARY KEY,
    size BIGINT NOT NULL,
    time BIGINT NOT NULL,
    note TEXT NOT NULL
);

-- The hashes of invitations, of sessions and of sign-in challenges that were answered.
CREATE TABLE IF NOT EXISTS inbox_secrets (
    hash TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    credential TEXT,
    issued BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    ledger_size BIGINT NOT NULL,
    signature TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS inbox_secrets_by_expiry ON inbox_secrets (expires);
