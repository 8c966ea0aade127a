//! The rows that CSV has, as objects.

use serde_json::Value;

use super::{Cell, Table};

pub fn rows(table: &Table) -> Vec<Value> {
    let value = |cell: &Cell| match *cell {
        Cell::Empty => Value::Null,
        Cell::Number(number) if number == number as i64 as f64 => (number as i64).into(),
        Cell::Number(number) => number.into(),
        Cell::Text(ref text) => text.as_str().into(),
    };
    let columns = table.data();
    let row = |row| columns.iter().map(|(key, cells)| (key, value(&cells[row]))).collect();
    (0..table.height()).map(row).collect()
}
