//! The one function of `bcryptprimitives.dll` that Rust's standard library needs, for a Wine that lacks it.

#[link(name = "advapi32")]
unsafe extern "system" {
    #[link_name = "SystemFunction036"]
    fn RtlGenRandom(buffer: *mut u8, length: u32) -> u8;
}

/// # Safety
///
/// `buffer` must have room for `length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn ProcessPrng(buffer: *mut u8, length: usize) -> i32 {
    // SAFETY: it has the same contract.
    unsafe { RtlGenRandom(buffer, length as u32).into() }
}
