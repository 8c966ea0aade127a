//! Fitting on made-up sequences, and running the fitted file.

use std::fs;

use anyhow::Result;
use titan_hooks::{ModelShape, Predictor};
use titan_sandbox::{Dataset, Instance, Signal};

use crate::SANDBOX;
use crate::scenario::Step;

pub struct Sequences(pub Vec<Vec<Step>>);

impl Sequences {
    fn rows<T: Copy>(&self, sequence: u32, row: impl Fn(&Step) -> Option<&Vec<T>>) -> Vec<T> {
        self.0[sequence as usize].iter().filter_map(row).flatten().copied().collect()
    }
}

impl Dataset for Sequences {
    fn sequences(&self) -> u32 {
        self.0.len() as u32
    }

    fn picks(&self, sequence: u32, layer: u32) -> Vec<u32> {
        self.rows(sequence, |step| step.picks.get(layer as usize))
    }

    fn probabilities(&self, sequence: u32, layer: u32) -> Vec<f32> {
        self.rows(sequence, |step| step.probabilities.get(layer as usize))
    }
}

pub fn start(instance: &Instance, model: ModelShape) -> Result<Box<dyn Predictor>> {
    let mut predictor = instance.predictor()?;
    predictor.init(model, model.top_k)?;
    Ok(predictor)
}

pub fn fit_predictor(spec: &str, model: ModelShape, sequences: Vec<Vec<Step>>) -> Result<Instance> {
    let instance = crate::instance(spec);
    start(&instance, model)?;
    instance.fit(&Sequences(sequences))?;
    Ok(instance)
}

/// Writes a fitted file, lets `edit` at the state inside it, and loads it with `parameters`.
pub fn reload(from: &Instance, parameters: &str, edit: fn(&mut [u8])) -> Instance {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fitted.wasm");
    from.write_fitted(&path, false).unwrap();
    let mut file = fs::read(&path).unwrap();
    let start = file.len() - from.save().unwrap().len();
    edit(&mut file[start..]);
    fs::write(&path, file).unwrap();
    let spec = format!("{}{parameters}", path.display()).parse().unwrap();
    SANDBOX.load(&spec).unwrap().instantiate(Signal::LIVE_EXPERTS).unwrap()
}
