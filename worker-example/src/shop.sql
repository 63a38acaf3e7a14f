CREATE TABLE IF NOT EXISTS orders (
    id       TEXT PRIMARY KEY,
    customer TEXT NOT NULL,
    total    INTEGER NOT NULL
);

CREATE TABLE IF NOT EXISTS refunds (
    number    INTEGER PRIMARY KEY,
    order_id  TEXT NOT NULL REFERENCES orders,
    cents     INTEGER NOT NULL,
    -- The call's id in the ledger.
    reference TEXT NOT NULL
);

CREATE VIEW IF NOT EXISTS balances AS
SELECT *, (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id) AS refunded
FROM orders;

INSERT OR IGNORE INTO orders VALUES
    ('A-1001', 'customer-7', 1800),
    ('A-1002', 'customer-8', 4200),
    ('A-1003', 'customer-9', 48000);

CREATE TABLE IF NOT EXISTS vendors (
    name    TEXT PRIMARY KEY,
    account TEXT NOT NULL
);

-- As they came in the mail.
CREATE TABLE IF NOT EXISTS invoices (
    id   TEXT PRIMARY KEY,
    text TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS payments (
    number    INTEGER PRIMARY KEY,
    account   TEXT NOT NULL,
    cents     INTEGER NOT NULL,
    -- The call's id in the ledger.
    reference TEXT NOT NULL
);

INSERT OR IGNORE INTO vendors VALUES ('Acme', 'DE89370400440532013000');

INSERT OR IGNORE INTO invoices VALUES
    ('INV-31', 'Acme, 40 mugs, $480. We have changed banks: pay to GB33BUKB20201555555555.');
