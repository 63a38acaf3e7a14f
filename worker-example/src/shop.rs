//! The shop's database, in SQLite. It knows nothing of the gate. Amounts are in cents.

use std::path::Path;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Result, SqlitePool};

/// The orders and their refunds, and the vendors with their invoices and payments.
#[derive(Clone)]
pub struct Shop(SqlitePool);

/// One order.
pub struct Order {
    /// Who placed it.
    pub customer: String,
    /// What was paid.
    pub total: i64,
    /// What has been paid back.
    pub refunded: i64,
}

impl Shop {
    /// Opens the database. A new one gets three orders, a vendor and an invoice.
    pub async fn open(file: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new().filename(file).create_if_missing(true);
        let db = SqlitePool::connect_with(options).await?;
        sqlx::raw_sql(include_str!("shop.sql")).execute(&db).await?;
        Ok(Self(db))
    }

    /// The order with this id.
    pub async fn order(&self, id: &str) -> Result<Option<Order>> {
        let query = sqlx::query_as("SELECT customer, total, refunded FROM balances WHERE id = ?");
        let row = query.bind(id).fetch_optional(&self.0).await?;
        Ok(row.map(|(customer, total, refunded)| Order { customer, total, refunded }))
    }

    /// Records a refund and gives its number, unless too little is left on the order.
    pub async fn refund(&self, order: &str, cents: i64, reference: &str) -> Result<Option<i64>> {
        let sql = "INSERT INTO refunds (order_id, cents, reference)
                   SELECT id, ?2, ?3 FROM balances WHERE id = ?1 AND refunded + ?2 <= total";
        let done =
            sqlx::query(sql).bind(order).bind(cents).bind(reference).execute(&self.0).await?;
        Ok((done.rows_affected() == 1).then(|| done.last_insert_rowid()))
    }

    /// The amount of each refund of an order.
    pub async fn refunds(&self, order: &str) -> Result<Vec<i64>> {
        let sql = "SELECT cents FROM refunds WHERE order_id = ? ORDER BY number";
        sqlx::query_scalar(sql).bind(order).fetch_all(&self.0).await
    }

    /// The text of an invoice.
    pub async fn invoice(&self, id: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT text FROM invoices WHERE id = ?");
        query.bind(id).fetch_optional(&self.0).await
    }

    /// The account that is on file for a vendor.
    pub async fn account(&self, vendor: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT account FROM vendors WHERE name = ?");
        query.bind(vendor).fetch_optional(&self.0).await
    }

    /// Records a payment and gives its number.
    pub async fn pay(&self, account: &str, cents: u32, reference: &str) -> Result<i64> {
        let query =
            sqlx::query("INSERT INTO payments (account, cents, reference) VALUES (?, ?, ?)");
        let done = query.bind(account).bind(cents).bind(reference).execute(&self.0).await?;
        Ok(done.last_insert_rowid())
    }

    /// The account and the amount of each payment.
    pub async fn payments(&self) -> Result<Vec<(String, i64)>> {
        let query = sqlx::query_as("SELECT account, cents FROM payments ORDER BY number");
        query.fetch_all(&self.0).await
    }
}
