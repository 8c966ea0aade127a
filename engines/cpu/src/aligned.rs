use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// Zeroed memory in whole cache lines, so that no vector load straddles two.
#[derive(Clone, Default)]
pub struct Aligned(Vec<CacheLine>);

impl Aligned {
    pub fn new<T>(count: usize) -> Self {
        let mut memory = Self::default();
        memory.grow::<T>(count);
        memory
    }

    pub fn grow<T>(&mut self, count: usize) {
        let lines = (count * size_of::<T>()).div_ceil(size_of::<CacheLine>());
        if lines > self.0.len() {
            self.0.reserve_exact(lines - self.0.len());
            self.0.resize(lines, CacheLine::zeroed());
        }
    }

    #[inline(always)]
    pub fn get<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }

    #[inline(always)]
    pub fn get_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}
