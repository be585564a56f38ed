//! Compiled policies, on disk and in the program itself. They are run as native code, so each file begins with a hash of the rest.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::Path;

use sha2::{Digest, Sha256};
use tempfile::Builder;
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::os::files::{prune, real_path};

const PREFIX: &str = "compiled-";

/// The most files that are kept. The oldest go first.
const KEPT: usize = 64;

/// The built-in policy, compiled, in the format of a cache file. It is empty unless the program was built for a package.
static PRECOMPILED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/precompiled"));

/// Unoptimised, the compiler needs seconds for the built-in policy. So a debug build with no cache keeps that among cargo's own
/// output. None unless the program runs from there too, as elsewhere that path could be anybody's.
pub(super) fn build_folder() -> Option<&'static Path> {
    let out = Some(Path::new(env!("OUT_DIR"))).filter(|_| cfg!(debug_assertions))?;
    let profile = out.ancestors().find(|folder| folder.ends_with("build"))?.parent()?;
    real_path(&std::env::current_exe().ok()?).starts_with(real_path(profile)).then_some(out)
}

/// The cache file for one policy, as one version and configuration of wasmtime compiles it.
pub(super) struct Compiled {
    name: String,
}

impl Compiled {
    pub fn of(engine: &Engine, sha256: &str) -> Self {
        let mut compiler = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut compiler);
        Self { name: format!("{PREFIX}{:016x}-{sha256}", compiler.finish()) }
    }

    pub fn built_in(&self, engine: &Engine) -> Option<Component> {
        self.open(engine, PRECOMPILED)
    }

    pub fn read(&self, engine: &Engine, folder: &Path) -> Option<Component> {
        let path = Some(folder.join(&self.name)).filter(|path| path.is_file())?;
        self.open(engine, &fs::read(path).ok()?)
    }

    /// None unless the file is exactly what [`Self::write`] has made.
    #[allow(unsafe_code)]
    fn open(&self, engine: &Engine, file: &[u8]) -> Option<Component> {
        let (_, code) = file.split_first_chunk().filter(|(seal, code)| **seal == self.seal(code))?;
        // SAFETY: the seal shows that these bytes came from `Component::serialize`, unchanged.
        unsafe { Component::deserialize(engine, code) }.ok()
    }

    /// The file is written under a temporary name and then renamed, so a write that fails leaves no partial file.
    pub fn write(&self, component: &Component, folder: &Path) -> io::Result<()> {
        let code = component.serialize().map_err(io::Error::other)?;
        fs::create_dir_all(folder)?;
        // The file gets the usual permissions, not the private ones of a temporary file, as a cache that is filled while a
        // container image is built may be read by another user.
        let mut file = Builder::new().prefix(PREFIX).make_in(folder, |path| fs::File::create_new(path))?;
        file.write_all(&self.seal(&code))?;
        file.write_all(&code)?;
        file.persist(folder.join(&self.name))?;
        prune(folder, PREFIX, KEPT)
    }

    /// The hash at the start of a file. It covers the file's name too, so that one policy's code can't pass for another's.
    fn seal(&self, code: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(&self.name).chain_update(code).finalize().into()
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use crate::policy::Runtime;

    #[test]
    fn a_debug_build_with_no_cache_keeps_the_built_in_policy_among_its_own_output() {
        let sha256 = Runtime::new(None).unwrap().builtin().unwrap().info().sha256.clone();
        let mut kept = crate::os::files::files_in(super::build_folder().unwrap());
        assert!(kept.any(|file| file.to_string_lossy().ends_with(&sha256)));
    }
}
