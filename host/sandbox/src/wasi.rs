//! The part of WASI 0.2 that language runtimes call by themselves, with nothing real behind it.
//!
//! Output goes to the log. Input, the environment and the list of folders are empty, time is a
//! counter, and randomness has a fixed seed. The functions left out here trap by name.

use rand_chacha::rand_core::RngCore;
use wasmtime::Result;
use wasmtime::component::{ComponentNamedList, ComponentType, Lift, Lower, Resource};

use crate::host::{ELEMENT_FUEL, Interface, LOG_FUEL, Wasi, charge};
use crate::log::Stream;
use crate::text::byte_size;
use crate::violation::{Exit, violation};

/// A stream's number is its [`Stream`]; no other resource holds anything.
type Handle = Resource<()>;

/// What `check-write` allows.
const WRITE_BYTES: u64 = 64 << 10;
const MAX_RANDOM_BYTES: u64 = 1 << 20;
/// Each reading moves the clock on by this much, so that a loop that waits for it ends.
const TICK_NANOSECONDS: u64 = 1000;

#[derive(ComponentType, Lower)]
#[component(variant)]
enum StreamError {
    #[expect(dead_code, reason = "part of the type that guests import")]
    #[component(name = "last-operation-failed")]
    Failed(Handle),
    #[component(name = "closed")]
    Closed,
}

type Io<T> = Result<T, StreamError>;

#[derive(ComponentType, Lower)]
#[component(record)]
struct Datetime {
    seconds: u64,
    nanoseconds: u32,
}

impl Datetime {
    fn new(nanoseconds: u64) -> Self {
        const SECOND: u64 = 1_000_000_000;
        Self { seconds: nanoseconds / SECOND, nanoseconds: (nanoseconds % SECOND) as u32 }
    }
}

/// What defines the functions of an import such as `wasi:io/poll@0.2.6`, if the host has any.
pub fn interface(import: &str) -> Option<fn(&mut Interface) -> Result<()>> {
    Some(match import.strip_prefix("wasi:")?.split_once("@0.2.")?.0 {
        "cli/environment" => environment,
        "cli/exit" => exit,
        "cli/stdin" => |it| constant(it, "get-stdin", handle),
        "cli/stdout" => |it| constant(it, "get-stdout", || Handle::new_own(Stream::Out as u32)),
        "cli/stderr" => |it| constant(it, "get-stderr", || Handle::new_own(Stream::Err as u32)),
        "cli/terminal-stdin" => |it| constant(it, "get-terminal-stdin", || None::<Handle>),
        // C flushes each line only to a terminal. On stderr, one would get tracebacks in colour.
        "cli/terminal-stdout" => |it| constant(it, "get-terminal-stdout", || Some(handle())),
        "cli/terminal-stderr" => |it| constant(it, "get-terminal-stderr", || None::<Handle>),
        "clocks/monotonic-clock" => monotonic_clock,
        "clocks/wall-clock" => wall_clock,
        "filesystem/preopens" => |it| constant(it, "get-directories", Vec::<(Handle, String)>::new),
        "io/poll" => poll,
        "io/streams" => streams,
        "random/insecure" => |it| random(it, "get-insecure-random"),
        "random/insecure-seed" => |it| constant(it, "insecure-seed", || (0_u64, 0_u64)),
        "random/random" => |it| random(it, "get-random"),
        _ => return None,
    })
}

fn handle() -> Handle {
    Handle::new_own(0)
}

/// Defines a function whose work does not grow with its arguments.
fn define<Params: ComponentNamedList + Lift + 'static, Answer: Lower + 'static>(
    interface: &mut Interface,
    name: &str,
    answer: impl Fn(&mut Wasi, Params) -> Answer + Send + Sync + 'static,
) -> Result<()> {
    interface.func_wrap(name, move |mut store, params| {
        charge(&mut store, 0)?;
        Ok((answer(&mut store.data_mut().wasi, params),))
    })
}

fn constant<T: Lower + 'static>(it: &mut Interface, name: &str, answer: fn() -> T) -> Result<()> {
    define(it, name, move |_, ()| answer())
}

fn environment(it: &mut Interface) -> Result<()> {
    constant(it, "get-environment", Vec::<(String, String)>::new)?;
    constant(it, "get-arguments", Vec::<String>::new)?;
    constant(it, "initial-cwd", || None::<String>)
}

fn exit(it: &mut Interface) -> Result<()> {
    it.func_wrap("exit", |_, _: (Result<(), ()>,)| -> Result<()> { Err(Exit.into()) })?;
    it.func_wrap("exit-with-code", |_, _: (u8,)| -> Result<()> { Err(Exit.into()) })
}

/// A wait is over as soon as it is asked for: the clock jumps to its end.
fn monotonic_clock(it: &mut Interface) -> Result<()> {
    define(it, "now", |wasi, ()| wasi.advance(TICK_NANOSECONDS))?;
    constant(it, "resolution", || TICK_NANOSECONDS)?;
    define(it, "subscribe-duration", |wasi, (duration,)| {
        wasi.advance(duration);
        handle()
    })?;
    define(it, "subscribe-instant", |wasi, (instant,)| {
        wasi.nanoseconds = wasi.nanoseconds.max(instant);
        handle()
    })
}

fn wall_clock(it: &mut Interface) -> Result<()> {
    define(it, "now", |wasi, ()| Datetime::new(wasi.advance(TICK_NANOSECONDS)))?;
    constant(it, "resolution", || Datetime::new(TICK_NANOSECONDS))
}

/// Everything is always ready.
fn poll(it: &mut Interface) -> Result<()> {
    define(it, "[method]pollable.ready", |_, _: (Handle,)| true)?;
    it.func_wrap("[method]pollable.block", |mut store, _: (Handle,)| charge(&mut store, 0))?;
    it.func_wrap("poll", |mut store, (pollables,): (Vec<Handle>,)| {
        // Each handle is looked up, lent and given back.
        charge(&mut store, pollables.len() * 16 * ELEMENT_FUEL)?;
        Ok(((0..pollables.len() as u32).collect::<Vec<_>>(),))
    })
}

fn streams(it: &mut Interface) -> Result<()> {
    let input = |name| format!("[method]input-stream.{name}");
    let output = |name| format!("[method]output-stream.{name}");
    for name in ["read", "blocking-read"].map(input) {
        define(it, &name, |_, _: (Handle, u64)| Io::<Vec<u8>>::Err(StreamError::Closed))?;
    }
    for name in [input("subscribe"), output("subscribe")] {
        define(it, &name, |_, _: (Handle,)| handle())?;
    }
    for name in ["flush", "blocking-flush"].map(output) {
        define(it, &name, |_, _: (Handle,)| Io::Ok(()))?;
    }
    for name in ["write", "blocking-write-and-flush"].map(output) {
        it.func_wrap(&name, |mut store, (stream, bytes): (Handle, Vec<u8>)| {
            charge(&mut store, bytes.len() * ELEMENT_FUEL + lines_in(&bytes) * LOG_FUEL)?;
            let stream = if stream.rep() == Stream::Err as u32 { Stream::Err } else { Stream::Out };
            store.data_mut().log.print(stream, &bytes);
            Ok((Io::Ok(()),))
        })?;
    }
    define(it, &output("check-write"), |_, _: (Handle,)| Io::Ok(WRITE_BYTES))
}

fn lines_in(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

fn random(it: &mut Interface, prefix: &str) -> Result<()> {
    define(it, &format!("{prefix}-u64"), |wasi, ()| wasi.random.next_u64())?;
    it.func_wrap(&format!("{prefix}-bytes"), |mut store, (length,): (u64,)| {
        if length > MAX_RANDOM_BYTES {
            let most = byte_size(MAX_RANDOM_BYTES as usize);
            return Err(violation(format!("asked for more than {most} of random bytes at once")));
        }
        charge(&mut store, length as usize * ELEMENT_FUEL)?;
        let mut bytes = vec![0; length as usize];
        store.data_mut().wasi.random.fill_bytes(&mut bytes);
        Ok((bytes,))
    })
}
