//! Traces as other programs write them, as we do, and as neither should.

mod corrupt;
mod reading;
mod support;
mod writing;
