//! Employees, and how they are stored.

use std::ops::RangeInclusive;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};

use crate::error::ResetError;

pub const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS employees (
        emp_code TEXT PRIMARY KEY, password_hash TEXT, version INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE IF NOT EXISTS resets (
        emp_code TEXT NOT NULL, version INTEGER NOT NULL,
        started_micros INTEGER NOT NULL, ended_micros INTEGER NOT NULL
    );
    INSERT OR IGNORE INTO employees (emp_code) VALUES
        ('E1001'), ('E1002'), ('E1003'), ('E1004'), ('E1005'),
        ('E1006'), ('E1007'), ('E1008'), ('E1009'), ('E1010');
";

pub const CODE_LENGTH: RangeInclusive<usize> = 1..=16;
pub const PASSWORD_LENGTH: RangeInclusive<usize> = 8..=128;

pub struct Employee {
    pub emp_code: String,
    pub new_password: String,
}

impl Employee {
    /// A lock takes its key as it is, so every spelling of a code must become one key first.
    pub fn parse(emp_code: &str, new_password: String) -> Result<Self, ResetError> {
        let emp_code = emp_code.trim().to_ascii_uppercase();
        if !CODE_LENGTH.contains(&emp_code.len())
            || !emp_code.chars().all(|c| c.is_ascii_alphanumeric())
        {
            return Err(ResetError::BadCode);
        }
        if !PASSWORD_LENGTH.contains(&new_password.chars().count())
            || new_password.trim().is_empty()
        {
            return Err(ResetError::BadPassword);
        }
        Ok(Self { emp_code, new_password })
    }
}

/// `None` if there is no such employee.
pub fn password_version(db: &Connection, emp_code: &str) -> Result<Option<i64>> {
    let sql = "SELECT version FROM employees WHERE emp_code = ?";
    Ok(db.query_one(sql, [emp_code], |row| row.get(0)).optional()?)
}

pub struct Reset {
    pub emp_code: String,
    pub version: i64,
    pub password_hash: String,
    pub started: SystemTime,
}

impl Reset {
    pub fn write(&self, db: &mut Connection) -> Result<()> {
        let transaction = db.transaction()?;
        transaction.execute(
            "UPDATE employees SET password_hash = ?, version = ? WHERE emp_code = ?",
            params![self.password_hash, self.version, self.emp_code],
        )?;
        transaction.execute(
            "INSERT INTO resets VALUES (?, ?, ?, ?)",
            params![self.emp_code, self.version, micros(self.started)?, micros(SystemTime::now())?],
        )?;
        Ok(transaction.commit()?)
    }
}

fn micros(time: SystemTime) -> Result<i64> {
    Ok(time.duration_since(UNIX_EPOCH)?.as_micros().try_into()?)
}
