mod bytes;
mod escaping;
mod figures;
mod measured;
mod replayed;
mod results;
mod simulated;
mod support;
