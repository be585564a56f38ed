//! Compiled policies on disk. They are run as native code, so each file begins with a hash of the rest.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::Builder;
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::os::files::prune;

const PREFIX: &str = "compiled-";

/// The most files that are kept. The oldest go first.
const KEPT: usize = 64;

/// Where one policy is kept, as one engine compiles it.
pub(super) struct Place<'a> {
    folder: &'a Path,
    name: String,
}

impl<'a> Place<'a> {
    pub fn new(folder: &'a Path, engine: &Engine, sha256: &str) -> Self {
        let mut compiler = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut compiler);
        Self { folder, name: format!("{PREFIX}{:016x}-{sha256}", compiler.finish()) }
    }

    /// None unless the file is exactly what [`Self::write`] put there.
    #[allow(unsafe_code)]
    pub fn read(&self, engine: &Engine) -> Option<Component> {
        let path = Some(self.path()).filter(|path| path.is_file())?;
        let bytes = fs::read(path).ok()?;
        let (_, code) = bytes.split_first_chunk().filter(|(seal, code)| **seal == self.seal(code))?;
        // SAFETY: the seal shows that these bytes came from `Component::serialize`, unchanged.
        unsafe { Component::deserialize(engine, code) }.ok()
    }

    /// A write that fails leaves nothing in the way of the next.
    pub fn write(&self, component: &Component) -> io::Result<()> {
        let code = component.serialize().map_err(io::Error::other)?;
        fs::create_dir_all(self.folder)?;
        // With the usual mode: a cache that is filled while an image is built may be read by another user.
        let mut file =
            Builder::new().prefix(PREFIX).make_in(self.folder, |path| fs::File::create_new(path))?;
        file.write_all(&self.seal(&code))?;
        file.write_all(&code)?;
        file.persist(self.path())?;
        prune(self.folder, PREFIX, KEPT)
    }

    /// It covers the name too, so that one policy's code can't pass for another's.
    fn seal(&self, code: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(&self.name).chain_update(code).finalize().into()
    }

    fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }
}
