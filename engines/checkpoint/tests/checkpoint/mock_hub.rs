//! A hub on the loopback interface. As on the real one, small files redirect within it, and large
//! ones to a second server.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::{TempDir, tempdir};
use titan_checkpoint::{Hub, NoProgress};

use crate::support::{SHARDS, gguf_fixture, names};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Debug)]
pub struct Request {
    pub to_storage: bool,
    pub method: String,
    pub path: String,
    pub authorization: Option<String>,
    pub from: usize,
}

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub requests: Vec<Request>,
    pub ignore_ranges: bool,
    /// Storage hangs up after this many bytes of each body.
    pub cut_after: Option<usize>,
    pub corrupt: bool,
    /// The status and headers that the hub gives to every request.
    pub canned: Option<(u16, String)>,
    /// Every request is first turned away this many times, with this status and these headers.
    pub busy: Option<(usize, u16, &'static str)>,
    /// Connections are accepted and never answered.
    pub silent: bool,
    /// The authorization without which the hub gives no file.
    pub gated_by: Option<&'static str>,
}

pub struct MockHub {
    pub hub: Hub,
    state: Arc<Mutex<State>>,
    _cache: TempDir,
}

impl MockHub {
    /// Serves `dir` as `org/tiny`.
    pub fn serving(dir: &Path) -> Self {
        let read = |name: String| (name.clone(), fs::read(dir.join(name)).unwrap());
        let files = names(dir).into_iter().map(read).collect();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let storage = listen(&state, None);
        let cache = tempdir().unwrap();
        let hub = Hub {
            cache: cache.path().into(),
            endpoint: listen(&state, Some(storage)),
            token: None,
            offline: false,
            timeout: Duration::from_secs(60),
            retry_pause: Duration::ZERO,
            proxy: Ok(None),
        };
        Self { hub, state, _cache: cache }
    }

    /// A repository with two whole models, and a split one in a folder.
    pub fn serving_gguf() -> Self {
        let mock = Self::serving(tempdir().unwrap().path());
        let whole = [("tiny.F16.gguf", "olmoe.gguf"), ("tiny-BF16.gguf", "mixtral.gguf")];
        let whole = whole.map(|(name, source)| (name.to_owned(), source));
        for (name, source) in whole.into_iter().chain(SHARDS.map(|it| (format!("split/{it}"), it)))
        {
            mock.state().files.insert(name, fs::read(gguf_fixture(source)).unwrap());
        }
        mock
    }

    pub fn get(&self, model: &str) -> Result<PathBuf> {
        self.hub.resolve(model, &mut NoProgress)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The offsets from which weights have been asked for.
    pub fn downloads(&self) -> Vec<usize> {
        self.state().requests.iter().filter(|r| r.to_storage).map(|r| r.from).collect()
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// Starts the hub if given the storage's URL, and otherwise the storage.
fn listen(state: &Arc<Mutex<State>>, storage: Option<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let state = state.clone();
    thread::spawn(move || {
        let mut unanswered = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let request = read_request(&stream, storage.is_none());
            let mut state = state.lock().unwrap();
            if state.silent {
                unanswered.push(stream);
                continue;
            }
            let response = respond(&state, &request, storage.as_deref());
            state.requests.push(request);
            drop(state);
            let _ = stream.write_all(&response);
        }
    });
    url
}

fn read_request(stream: &TcpStream, to_storage: bool) -> Request {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |prefix| lines.iter().find_map(|line| line.strip_prefix(prefix));
    let word = |index| lines[0].split(' ').nth(index).unwrap().to_owned();
    Request {
        to_storage,
        method: word(0),
        path: word(1),
        authorization: header("authorization: ").map(str::to_owned),
        from: header("range: bytes=").map_or(0, |from| from.trim_end_matches('-').parse().unwrap()),
    }
}

fn respond(state: &State, request: &Request, storage: Option<&str>) -> Vec<u8> {
    let head = |status: u16, headers: &str, len: usize| {
        format!(
            "HTTP/1.1 {status} Mock\r\nconnection: close\r\ncontent-length: {len}\r\n{headers}\r\n"
        )
        .into_bytes()
    };
    let error = |status, code| head(status, &format!("x-error-code: {code}\r\n"), 0);
    if let Some((status, headers)) = &state.canned {
        return head(*status, headers, 0);
    }
    if let Some((times, status, headers)) = state.busy {
        // A retry starts again at the hub, so only what the hub is asked directly is turned away.
        let is_same = |it: &&Request| (&it.method, &it.path) == (&request.method, &request.path);
        if !request.path.starts_with("/content")
            && state.requests.iter().filter(is_same).count() < times
        {
            return head(status, headers, 0);
        }
    }
    let parts: Vec<_> = request.path[1..].split('/').collect();
    let (revision, name) = match &parts[..] {
        ["org", "tiny", "resolve", revision, name @ ..] => (Some(*revision), name.join("/")),
        ["api", "models", "org", "tiny", "revision", revision] => (Some(*revision), String::new()),
        ["content", name @ ..] => (None, name.join("/")),
        _ => return error(401, "RepoNotFound"),
    };
    if revision.is_some_and(|revision| !["main", "refs%2Fpr%2F1", COMMIT].contains(&revision)) {
        return error(404, "RevisionNotFound");
    }
    if parts[0] == "api" {
        let siblings: Vec<_> = state.files.keys().map(|name| json!({"rfilename": name})).collect();
        let body = json!({"sha": COMMIT, "siblings": siblings}).to_string().into_bytes();
        return [head(200, "", body.len()), body].concat();
    }
    let is_let_in = state.gated_by.is_none() || state.gated_by == request.authorization.as_deref();
    if revision.is_some() && !is_let_in {
        return error(401, "GatedRepo");
    }
    let Some(contents) = state.files.get(&name) else { return error(404, "EntryNotFound") };
    let (len, hash) = (contents.len(), sha256(contents));
    if revision.is_some() {
        let storage = storage.unwrap();
        let link = match [".safetensors", ".gguf", ".pt"].iter().any(|end| name.ends_with(end)) {
            true => format!(
                "{storage}/content/{name}\r\nx-linked-etag: \"{hash}\"\r\nx-linked-size: {len}"
            ),
            false => format!("/content/{name}"),
        };
        return head(302, &format!("location: {link}\r\nx-repo-commit: {COMMIT}\r\n"), 0);
    }

    let from = if state.ignore_ranges { 0 } else { request.from };
    let mut body = contents[from..].to_vec();
    let head = match from {
        0 => head(200, &format!("etag: W/\"{}\"\r\n", &hash[..40]), len),
        _ => head(206, &format!("content-range: bytes {from}-{}/{len}\r\n", len - 1), len - from),
    };
    if request.to_storage {
        body[0] ^= u8::from(state.corrupt);
        body.truncate(state.cut_after.unwrap_or(len));
    }
    if request.method == "HEAD" { head } else { [head, body].concat() }
}
