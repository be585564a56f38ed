//! Hands the crate its target, and the precompiled policy that `scripts/precompile` has made, if there is one.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let variable = |name| env::var(name).map_err(io::Error::other);
    println!("cargo::rustc-env=TARGET={}", variable("TARGET")?);
    println!("cargo::rerun-if-env-changed=MCPMEND_PRECOMPILED");
    let code = variable("MCPMEND_PRECOMPILED").map_or(Ok(Vec::new()), |path| {
        println!("cargo::rerun-if-changed={path}");
        fs::read(path)
    })?;
    fs::write(Path::new(&variable("OUT_DIR")?).join("precompiled"), code)
}
