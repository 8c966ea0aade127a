//! What a batch's record says of how it ran.

use crate::record::Record;
use crate::sweep::Group;

pub fn is_warmup(record: &Record) -> bool {
    record.get("warmup") == true
        || record.text("phase").is_some_and(|phase| phase.eq_ignore_ascii_case("warmup"))
}

pub fn is_ok(record: &Record) -> bool {
    record.text("status").is_none_or(|status| status.eq_ignore_ascii_case("ok"))
}

pub fn is_ok_group(group: &Group) -> bool {
    is_ok(group.records[0])
}

pub fn has_random_weights(record: &Record) -> bool {
    record.get("random_weights") == true
}
