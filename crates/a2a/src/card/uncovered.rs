//! Lists the parts of a served card that its signature doesn't cover.

use serde_json::Value;

use super::MAX_BYTES;

/// JSON pointers to where `served` differs from `signed`. If they would exceed a card's size limit, the result is only
/// `""`, which means the whole card.
pub(super) fn uncovered(served: &Value, signed: &Value) -> Vec<String> {
    let mut search = Search { pointer: String::new(), found: Vec::new(), room: MAX_BYTES };
    search.compare(served, Some(signed)).map_or_else(|| vec![String::new()], |()| search.found)
}

struct Search {
    pointer: String,
    found: Vec<String>,
    /// The bytes left for pointers. Each pointer repeats the keys above it, which may be long.
    room: usize,
}

impl Search {
    fn compare(&mut self, served: &Value, signed: Option<&Value>) -> Option<()> {
        match (served, signed) {
            (Value::Object(served), Some(Value::Object(signed))) => served.iter().try_for_each(|(key, value)| {
                self.descend(&key.replace('~', "~0").replace('/', "~1"), value, signed.get(key))
            }),
            (Value::Array(served), Some(Value::Array(signed))) if served.len() == signed.len() => {
                (0..served.len()).try_for_each(|at| self.descend(&at.to_string(), &served[at], signed.get(at)))
            }
            // 5 and 5.0 are one number, but RFC 8785 rounds an integer above 2^53 to another.
            (Value::Number(one), Some(Value::Number(other)))
                if (one.is_f64() || other.is_f64()) && one.as_f64() == other.as_f64() =>
            {
                Some(())
            }
            _ if Some(served) == signed => Some(()),
            _ => {
                self.room = self.room.checked_sub(self.pointer.len())?;
                self.found.push(self.pointer.clone());
                Some(())
            }
        }
    }

    fn descend(&mut self, step: &str, served: &Value, signed: Option<&Value>) -> Option<()> {
        let above = self.pointer.len();
        self.pointer.extend(["/", step]);
        self.compare(served, signed)?;
        self.pointer.truncate(above);
        Some(())
    }
}
