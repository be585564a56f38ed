//! An allocator that never frees. An instance lasts for one call, so freeing would only cost time:
//! about a fifth of a step.

use std::alloc::{GlobalAlloc, Layout};
use std::arch::wasm32::{memory_grow, memory_size};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const PAGE: usize = 64 << 10;

unsafe extern "C" {
    /// The linker puts this after the stack and the data.
    static __heap_base: u8;
}

struct Bump {
    end: AtomicUsize,
}

#[global_allocator]
static HEAP: Bump = Bump { end: AtomicUsize::new(0) };

impl Bump {
    fn take(&self, layout: Layout) -> Option<usize> {
        let free = self.end.load(Relaxed).max((&raw const __heap_base).addr());
        let start = free.checked_next_multiple_of(layout.align())?;
        let end = start.checked_add(layout.size())?;
        let lacking = end.div_ceil(PAGE).saturating_sub(memory_size(0));
        (lacking == 0 || memory_grow(0, lacking) != usize::MAX).then(|| {
            self.end.store(end, Relaxed);
            start
        })
    }
}

// SAFETY: there is one thread, and each block is aligned, inside the memory, and past every earlier one.
unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.take(layout).unwrap_or(0))
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}
