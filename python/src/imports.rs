//! What a Python plugin pulls from the engine, by the names of `wit/`. Outside a call there is
//! nothing, as for a component.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use titan_sandbox::Dataset;
use titan_sandbox::native::{Views, filled, with_views};

type Answer = PyResult<Py<PyAny>>;

#[pyfunction]
pub fn pull(py: Python<'_>, interface: &str, function: &str, arguments: Vec<u64>) -> Answer {
    // What is too large for the contract's type names nothing.
    let small =
        |index| arguments.get(index).and_then(|&it| u32::try_from(it).ok()).unwrap_or(u32::MAX);
    let [first, second, third] = [0, 1, 2].map(small);
    with_views(|views| match interface {
        "routing" => routing(py, views, function, first, second),
        "cache" => cache(py, views, function, first, arguments.first().copied().unwrap_or(0)),
        "chunking" => filled(views.positions, |it, out| it.hidden(first, out)).into_py_any(py),
        _ => dataset(py, views.dataset.unwrap_or(&NoDataset), function, [first, second, third]),
    })
}

fn routing(py: Python<'_>, views: &Views, function: &str, first: u32, second: u32) -> Answer {
    let step = views.routing;
    match function {
        "position" => step.position().into_py_any(py),
        "layer" => step.layer().into_py_any(py),
        "tokens" => step.tokens().into_py_any(py),
        "picks" => step.picks(first).into_py_any(py),
        "probabilities" => {
            filled(Some(step), |it, out| it.probabilities(first, out)).into_py_any(py)
        }
        "lookahead" => filled(Some(step), |it, out| it.lookahead(first, out)).into_py_any(py),
        "hidden" => filled(Some(step), |it, out| it.hidden(out)).into_py_any(py),
        "resident" => filled(views.residency, |it, out| it.resident(first, out)).into_py_any(py),
        "future_picks" => step.future_picks(first, second).into_py_any(py),
        _ => unknown(function),
    }
}

fn cache(py: Python<'_>, views: &Views, function: &str, pool: u32, entry: u64) -> Answer {
    let cache = views.cache;
    match function {
        "capacity" => cache.map_or(0, |it| it.capacity(pool)).into_py_any(py),
        "size" => cache.and_then(|it| it.size(entry)).into_py_any(py),
        "layer" => cache.and_then(|it| it.layer(entry)).into_py_any(py),
        "parent" => cache.and_then(|it| it.parent(entry)).into_py_any(py),
        "depth" => cache.and_then(|it| it.depth(entry)).into_py_any(py),
        "next_use" => cache.and_then(|it| it.next_use(entry)).into_py_any(py),
        "guesses" => {
            let guesses = filled(cache, |it, out| it.guesses(out));
            Vec::from_iter(guesses.iter().map(|it| (it.layer, it.expert, it.score))).into_py_any(py)
        }
        _ => unknown(function),
    }
}

struct NoDataset;

impl Dataset for NoDataset {
    fn sequences(&self) -> u32 {
        0
    }
}

fn dataset(
    py: Python<'_>,
    data: &dyn Dataset,
    function: &str,
    [sequence, layer, target]: [u32; 3],
) -> Answer {
    match function {
        "sequences" => data.sequences().into_py_any(py),
        "tokens" => data.tokens(sequence).into_py_any(py),
        "picks" => data.picks(sequence, layer).into_py_any(py),
        "probabilities" => data.probabilities(sequence, layer).into_py_any(py),
        "lookahead" => data.lookahead(sequence, layer, target).into_py_any(py),
        "hidden" => data.hidden(sequence, layer).into_py_any(py),
        "bytes" => data.bytes(sequence).into_py_any(py),
        _ => unknown(function),
    }
}

fn unknown(function: &str) -> Answer {
    Err(PyValueError::new_err(format!("there is no import `{function}`")))
}
