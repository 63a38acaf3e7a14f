-- The one row that every writer locks. `changed` is the index of the last change of authority.
CREATE TABLE head (
    state TEXT NOT NULL,
    changed BIGINT NOT NULL
);

-- The ledger. `nodes` are the Merkle nodes that the entry completes; `detail` can be erased.
CREATE TABLE entries (
    idx BIGINT PRIMARY KEY,
    kind TEXT NOT NULL,
    time BIGINT NOT NULL,
    call_id TEXT,
    text TEXT NOT NULL,
    sig TEXT NOT NULL,
    nodes TEXT NOT NULL,
    detail TEXT
);
CREATE INDEX entries_of_call ON entries (call_id);
CREATE INDEX changes ON entries (idx) WHERE kind = 'change';

-- Every policy and passport that was ever active, by hash.
CREATE TABLE documents (
    hash TEXT PRIMARY KEY,
    text TEXT NOT NULL
);

-- `due` is set while an attempt has not reported. Once it has passed, the outcome is unknown.
-- It is negated when the outcome is declared unknown, so that no clock can be behind it.
-- `twin` covers the tool and arguments of a call that had no request, and can be erased.
CREATE TABLE calls (
    identity TEXT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    likeness TEXT NOT NULL,
    salt TEXT,
    due BIGINT,
    progress TEXT NOT NULL,
    twin TEXT,
    time BIGINT NOT NULL
);
CREATE INDEX calls_alike ON calls (twin, time) WHERE twin IS NOT NULL;
CREATE INDEX unreported_calls ON calls (likeness) WHERE due IS NOT NULL;

-- For doors whose calls have no step: how many calls that are alike have had their answer.
CREATE TABLE turns (
    alike TEXT PRIMARY KEY,
    answered BIGINT NOT NULL
);

-- `entry` is the escalation, which holds what is asked. `approvers` is the group that may vote, or
-- '' for anybody; `wider` may too from `widens` on. `likeness` covers tool and arguments, and can be erased.
CREATE TABLE requests (
    id TEXT PRIMARY KEY,
    entry BIGINT NOT NULL,
    state TEXT NOT NULL,
    deadline BIGINT NOT NULL,
    tool TEXT NOT NULL,
    agent TEXT NOT NULL,
    approvers TEXT NOT NULL,
    wider TEXT,
    widens BIGINT,
    likeness TEXT,
    workflow_id TEXT NOT NULL,
    progress TEXT NOT NULL
);
CREATE INDEX requests_by_state ON requests (state, entry);
CREATE INDEX waiting_for_group ON requests (approvers, deadline, entry) WHERE state = 'waiting';
CREATE INDEX waiting_for_wider ON requests (wider, deadline, entry, widens)
    WHERE state = 'waiting' AND wider IS NOT NULL;
CREATE INDEX requests_of_group ON requests (approvers, entry);
CREATE INDEX requests_of_wider ON requests (wider, entry) WHERE wider IS NOT NULL;
CREATE INDEX requests_alike ON requests (likeness, entry);
CREATE INDEX requests_of_workflow ON requests (workflow_id, state);

-- The `once_per` keys that are taken. `sameness` covers the arguments and the user.
CREATE TABLE claims (
    claim TEXT PRIMARY KEY,
    call_id TEXT NOT NULL,
    sameness TEXT NOT NULL
);

-- What is reserved of each budget. `total` is an exact decimal.
CREATE TABLE budgets (
    counter TEXT NOT NULL,
    bucket BIGINT NOT NULL,
    total TEXT NOT NULL,
    PRIMARY KEY (counter, bucket)
);

-- Letters that a courier has yet to deliver.
CREATE TABLE outbox (
    id TEXT PRIMARY KEY,
    channel TEXT NOT NULL,
    address TEXT NOT NULL,
    text TEXT NOT NULL,
    written BIGINT NOT NULL,
    due BIGINT NOT NULL,
    tries BIGINT NOT NULL
);
CREATE INDEX outbox_by_channel ON outbox (channel, due);
CREATE INDEX outbox_by_address ON outbox (address);

-- The last checkpoint that each anchor is known to hold.
CREATE TABLE anchors (
    name TEXT PRIMARY KEY,
    size BIGINT NOT NULL,
    time BIGINT NOT NULL,
    note TEXT NOT NULL
);

-- The hashes of invitations, of sessions and of sign-in challenges that were answered.
CREATE TABLE passes (
    hash TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    credential TEXT,
    issued BIGINT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX passes_by_expiry ON passes (expires);

-- Each agent's budgets, with a recent call that drew on it. That call says what is counted.
CREATE TABLE gauges (
    counter TEXT PRIMARY KEY,
    agent TEXT NOT NULL,
    call_id TEXT NOT NULL,
    time BIGINT NOT NULL
);
CREATE INDEX gauges_of_agent ON gauges (agent, time);

-- The calls whose unknown outcome was announced.
CREATE TABLE told (
    call_id TEXT PRIMARY KEY
);
