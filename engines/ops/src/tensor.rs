use std::any::Any;

/// What a back end keeps a tensor's values in.
pub trait Storage: Any + Send {
    /// Called in place of dropping it, so that a back end can use the memory again.
    fn recycle(self: Box<Self>) {}
}

/// Activations, as [rows, width] with one row for each position of a step. Only the back end that
/// made a tensor can look inside it.
pub struct Tensor {
    rows: usize,
    width: usize,
    /// None only while it is being dropped.
    storage: Option<Box<dyn Storage>>,
}

const FOREIGN: &str = "a tensor stays with the back end that made it";

impl Tensor {
    pub fn new(rows: usize, width: usize, storage: Box<dyn Storage>) -> Self {
        Self { rows, width, storage: Some(storage) }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn storage<S: Storage>(&self) -> &S {
        self.storage.as_deref().and_then(|it| (it as &dyn Any).downcast_ref()).expect(FOREIGN)
    }

    pub fn storage_mut<S: Storage>(&mut self) -> &mut S {
        let storage = self.storage.as_deref_mut();
        storage.and_then(|it| (it as &mut dyn Any).downcast_mut()).expect(FOREIGN)
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        if let Some(storage) = self.storage.take() {
            storage.recycle();
        }
    }
}
