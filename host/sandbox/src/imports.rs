//! The host's side of the imported interfaces. Each call costs the guest fuel for the host's work.

use titan_hooks::CacheView;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{
    Component, ComponentNamedList, InstancePre, Lift, Linker, Lower, ResourceType,
};
use wasmtime::{Engine, Result};

use crate::host::{ELEMENT_FUEL, Host, Interface, LOG_FUEL, charge};
use crate::views::{self, Views, filled};
use crate::violation::violation;
use crate::{Dataset, Value, interfaces, wasi, wire};

/// Gives a component its imports. Those of other packages that the host lacks trap when called.
pub fn link(component: &Component) -> Result<InstancePre<Host>> {
    let engine = component.engine();
    let mut linker = Linker::new(engine);
    linker.allow_shadowing(true);
    for (name, import) in component.component_type().imports(engine) {
        let define = match interfaces::split_name(name) {
            Some(("host", _)) => host,
            Some(("routing", _)) => routing,
            Some(("cache", _)) => cache,
            Some(("chunking", _)) => chunking,
            Some(("dataset", _)) => dataset,
            Some(_) => continue,
            None => {
                define_as_trap(&mut linker.root(), engine, name, name.to_owned(), &import.ty)?;
                let Some(define) = wasi::interface(name) else { continue };
                define
            }
        };
        define(&mut linker.instance(name)?)?;
    }
    linker.instantiate_pre(component)
}

fn define_as_trap(
    parent: &mut Interface,
    engine: &Engine,
    name: &str,
    path: String,
    item: &ComponentItem,
) -> Result<()> {
    match item {
        ComponentItem::ComponentFunc(_) => parent.func_new(name, move |_, _, _, _| {
            Err(violation(format!("called {path}, which plugins do not have")))
        }),
        ComponentItem::Resource(_) => {
            parent.resource(name, ResourceType::host::<()>(), |_, _| Ok(()))
        }
        ComponentItem::ComponentInstance(instance) => {
            let mut parent = parent.instance(name)?;
            instance.exports(engine).try_for_each(|(name, export)| {
                define_as_trap(&mut parent, engine, name, format!("{path}#{name}"), &export.ty)
            })
        }
        _ => Ok(()),
    }
}

/// Defines a function whose answer comes with the fuel that it cost.
fn define<Params, Answer>(
    interface: &mut Interface,
    name: &str,
    answer: impl Fn(&Host, &Views, Params) -> (Answer, usize) + Send + Sync + 'static,
) -> Result<()>
where
    Params: ComponentNamedList + Lift + 'static,
    Answer: Lower + 'static,
{
    interface.func_wrap(name, move |mut store, params| {
        let (answer, work) = views::with(|views| answer(store.data(), views, params));
        charge(&mut store, work)?;
        Ok((answer,))
    })
}

fn scalar<T>(value: T) -> (T, usize) {
    (value, 0)
}

fn list<T>(items: Vec<T>) -> (Vec<T>, usize) {
    let work = items.len() * ELEMENT_FUEL;
    (items, work)
}

fn host(host: &mut Interface) -> Result<()> {
    host.func_wrap("log", |mut store, (level, message): (wire::Level, String)| {
        charge(&mut store, LOG_FUEL + message.len())?;
        store.data_mut().log.write(level, &message);
        Ok(())
    })?;
    define(host, "provides", |host, _, (name,): (String,)| {
        (host.signals.iter().any(|signal| signal.name() == name), name.len())
    })?;
    parameter(host, "boolean-parameter", |value| match value {
        Value::Boolean(value) => Some(scalar(*value)),
        _ => None,
    })?;
    parameter(host, "integer-parameter", |value| match value {
        Value::Integer(value) => Some(scalar(*value)),
        _ => None,
    })?;
    parameter(host, "number-parameter", |value| match value {
        Value::Number(value) => Some(scalar(*value)),
        _ => None,
    })?;
    parameter(host, "text-parameter", |value| match value {
        Value::Text(value) => Some((value.clone(), value.len())),
        _ => None,
    })
}

fn parameter<T: Lower + 'static>(
    host: &mut Interface,
    function: &'static str,
    typed: fn(&Value) -> Option<(T, usize)>,
) -> Result<()> {
    host.func_wrap(function, move |mut store, (name,): (String,)| {
        let Some(value) = store.data().parameters.get(&name) else {
            return Err(violation(format!("asked for `{name}`, a parameter it has not declared")));
        };
        let (answer, work) = typed(value).ok_or_else(|| {
            violation(format!("called `{function}` for `{name}`, which is {}", value.kind()))
        })?;
        charge(&mut store, work)?;
        Ok((answer,))
    })
}

fn routing(routing: &mut Interface) -> Result<()> {
    define(routing, "model", |host, _, ()| scalar(host.model.map(wire::ModelShape::from)))?;
    define(routing, "position", |_, views, ()| scalar(views.routing.position()))?;
    define(routing, "layer", |_, views, ()| scalar(views.routing.layer()))?;
    define(routing, "tokens", |_, views, ()| list(views.routing.tokens().to_vec()))?;
    define(routing, "picks", |_, views, (layer,)| list(views.routing.picks(layer).to_vec()))?;
    define(routing, "probabilities", |_, views, (layer,)| {
        list(filled(Some(views.routing), |routing, out| routing.probabilities(layer, out)))
    })?;
    define(routing, "lookahead", |host, views, (layer,)| {
        let logits = filled(Some(views.routing), |routing, out| routing.lookahead(layer, out));
        // A live engine computes each logit as a dot product with the hidden state.
        let hidden_size = host.model.map_or(0, |model| model.hidden_size as usize);
        let work = logits.len() * (ELEMENT_FUEL + hidden_size);
        (logits, work)
    })?;
    define(routing, "hidden", |_, views, ()| {
        list(filled(Some(views.routing), |routing, out| routing.hidden(out)))
    })?;
    define(routing, "resident", |host, views, (layer,)| {
        // The cache may have to look at every expert of the layer.
        let work = host.model.map_or(0, |model| model.experts as usize * ELEMENT_FUEL);
        (filled(views.residency, |cache, out| cache.resident(layer, out)), work)
    })?;
    define(routing, "future-picks", |_, views, (ahead, layer)| {
        list(views.routing.future_picks(ahead, layer).to_vec())
    })
}

fn cache(cache: &mut Interface) -> Result<()> {
    define(cache, "capacity", |_, views, (pool,)| {
        scalar(views.cache.map_or(0, |cache| cache.capacity(pool)))
    })?;
    define(cache, "guesses", |_, views, ()| {
        let guesses = filled(views.cache, |cache, out| cache.guesses(out));
        list(guesses.into_iter().map(wire::Guess::from).collect())
    })?;
    entry_getter(cache, "size", |cache, entry| cache.size(entry))?;
    entry_getter(cache, "layer", |cache, entry| cache.layer(entry))?;
    entry_getter(cache, "parent", |cache, entry| cache.parent(entry))?;
    entry_getter(cache, "depth", |cache, entry| cache.depth(entry))?;
    entry_getter(cache, "next-use", |cache, entry| cache.next_use(entry))
}

fn entry_getter<T: Lower + 'static>(
    cache: &mut Interface,
    name: &str,
    fact: fn(&dyn CacheView, u64) -> Option<T>,
) -> Result<()> {
    define(cache, name, move |_, views, (entry,)| {
        scalar(views.cache.and_then(|cache| fact(cache, entry)))
    })
}

fn chunking(chunking: &mut Interface) -> Result<()> {
    define(chunking, "hidden", |_, views, (index,)| {
        list(filled(views.positions, |positions, out| positions.hidden(index, out)))
    })
}

fn dataset(dataset: &mut Interface) -> Result<()> {
    define(dataset, "sequences", |_, views, ()| {
        scalar(views.dataset.map_or(0, |data| data.sequences()))
    })?;
    rows(dataset, "tokens", |data, (sequence,)| data.tokens(sequence))?;
    rows(dataset, "picks", |data, (sequence, layer)| data.picks(sequence, layer))?;
    rows(dataset, "probabilities", |data, (sequence, layer)| data.probabilities(sequence, layer))?;
    rows(dataset, "lookahead", |data, (sequence, layer, to)| data.lookahead(sequence, layer, to))?;
    rows(dataset, "hidden", |data, (sequence, layer)| data.hidden(sequence, layer))?;
    rows(dataset, "bytes", |data, (sequence,)| data.bytes(sequence))
}

fn rows<Params: ComponentNamedList + Lift + 'static, T: Lower + 'static>(
    dataset: &mut Interface,
    name: &str,
    read: fn(&dyn Dataset, Params) -> Vec<T>,
) -> Result<()> {
    define(dataset, name, move |_, views, params| {
        list(views.dataset.map(|data| read(data, params)).unwrap_or_default())
    })
}
