//! Checking a policy's bytes, and compiling them into a component.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Config, Engine, Module};
use wit_component::ComponentEncoder;

use super::cache::{Compiled, build_folder};
use super::meter::Meter;
use super::types::{Instance, Linked};
use super::{BUILTIN, INTERFACE, Policy, PolicyFault, limits, version};

/// Compiles policies.
#[derive(Clone, Debug)]
pub struct Runtime {
    engine: Engine,
    cache: Option<PathBuf>,
}

/// Why bytes are not a policy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// There are no bytes.
    #[error("it is empty; copy the policy again")]
    Empty,
    /// It is over [`limits::FILE_BYTES`].
    #[error("it is over the limit of {} MB; build it in release mode", limits::FILE_BYTES >> 20)]
    TooLarge,
    /// It does not start as WebAssembly does.
    #[error("it is not WebAssembly; give the .wasm file that the build made")]
    NotWasm,
    /// It does not parse or validate.
    #[error("it is cut short or damaged ({0}); copy or build it again")]
    Damaged(String),
    /// It needs something from outside.
    #[error(
        "it imports `{0}`, and a policy may import only mcpmend's log; build it for wasm32-unknown-unknown"
    )]
    Imports(String),
    /// It does not export the policy interface.
    #[error(
        "it does not have the policy interface ({0}); start from the crate that `mcpmend policy new` makes"
    )]
    WrongInterface(String),
    /// It was built for an earlier version of the interface.
    #[error(
        "it is built for mcpmend:policy@{0}, and this release runs only {INTERFACE}; run `mcpmend policy new`, and write your changes there as rules"
    )]
    OldInterface(String),
    /// It was built for a later version of the interface.
    #[error("it is built for mcpmend:policy@{0}, and this release runs only {INTERFACE}; upgrade mcpmend")]
    UnknownInterface(String),
    /// It could not even say its name.
    #[error("it failed when first called: {0}")]
    Fails(#[from] PolicyFault),
    /// Nothing can be compiled on this machine.
    #[error("WebAssembly can't run here ({0}); allow executable memory, and raise any `ulimit -v`")]
    Engine(String),
}

impl Runtime {
    /// Keeps compiled code in `cache`, if that is given and can be written.
    pub fn new(cache: Option<&Path>) -> Result<Self, LoadError> {
        let mut config = Config::new();
        config
            .consume_fuel(true)
            .max_wasm_stack(limits::STACK_BYTES)
            .wasm_backtrace_max_frames(None)
            // The default reserves gigabytes for each instance, which fails under `ulimit -v`.
            .memory_reservation(limits::MEMORY_BYTES as u64)
            .memory_reservation_for_growth(0)
            .memory_guard_size(0)
            // Copying a policy's few kilobytes of data is quicker than mapping them, and needs no file.
            .memory_init_cow(false)
            // A replay must give the same result on every machine.
            .cranelift_nan_canonicalization(true)
            .relaxed_simd_deterministic(true);
        // Naming the target turns off this CPU's extensions, so that code which is compiled for a package or an image runs on
        // any CPU of the architecture. On other architectures it would keep wasmtime from falling back to its interpreter.
        if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            let _ = config.target(env!("TARGET"));
        }
        let engine = Engine::new(&config).map_err(|error| LoadError::Engine(root_cause(&error)))?;
        Ok(Self { engine, cache: cache.map(Into::into) })
    }

    /// Compiles the built-in policy.
    pub fn builtin(&self) -> Result<Arc<Policy>, LoadError> {
        // The built-in policy is known to be valid, so any failure means that this machine can't run WebAssembly.
        self.load(BUILTIN).map_err(|error| match error {
            LoadError::Damaged(why) | LoadError::WrongInterface(why) => LoadError::Engine(why),
            other => LoadError::Engine(other.to_string()),
        })
    }

    /// Compiles a component, or the core module that `cargo build` makes. Uncached, this takes a
    /// few tenths of a second.
    pub fn load(&self, bytes: &[u8]) -> Result<Arc<Policy>, LoadError> {
        let sha256 = format!("{:x}", Sha256::digest(bytes));
        let component = self.compile(bytes, &sha256)?;
        version::check(&component)?;
        let kind = component.component_type();
        if let Some((name, _)) = kind.imports(&self.engine).find(|(name, _)| !version::is_log(name)) {
            return Err(LoadError::Imports(name.into()));
        }
        let mut linker = Linker::new(&self.engine);
        let linked = Instance::add_to_linker::<_, HasSelf<Meter>>(&mut linker, |meter| meter)
            .and_then(|()| Linked::new(linker.instantiate_pre(&component)?))
            .map_err(|error| LoadError::WrongInterface(root_cause(&error)))?;
        Policy::new(linked, bytes, sha256).map(Arc::new)
    }

    fn compile(&self, bytes: &[u8], sha256: &str) -> Result<Component, LoadError> {
        let cache = self.cache.as_deref().or_else(|| build_folder().filter(|_| bytes == BUILTIN));
        let file = Compiled::of(&self.engine, sha256);
        let built_in = (bytes == BUILTIN).then(|| file.built_in(&self.engine)).flatten();
        if let Some(component) = built_in.or_else(|| file.read(&self.engine, cache?)) {
            return Ok(component);
        }
        let component = Component::new(&self.engine, self.as_component(bytes)?).map_err(damaged)?;
        if let Some(Err(error)) = cache.map(|folder| file.write(&component, folder)) {
            tracing::debug!(%error, "the compiled policy is not kept");
        }
        Ok(component)
    }

    fn as_component<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>, LoadError> {
        match bytes {
            [] => Err(LoadError::Empty),
            _ if bytes.len() > limits::FILE_BYTES => Err(LoadError::TooLarge),
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => self.encode(bytes).map(Cow::Owned),
            [0, b'a', b's', b'm', ..] => Ok(bytes.into()),
            _ => Err(LoadError::NotWasm),
        }
    }

    /// Makes a component of a core module.
    fn encode(&self, module: &[u8]) -> Result<Vec<u8>, LoadError> {
        // The encoder trusts its input, and can panic on a damaged module or a damaged type section in it.
        Module::validate(&self.engine, module).map_err(damaged)?;
        let encoded = std::panic::catch_unwind(|| ComponentEncoder::default().module(module)?.encode());
        encoded.map_err(|_| LoadError::Damaged("its interface can't be read".into()))?.or_else(|complaint| {
            let module = Module::new(&self.engine, module).map_err(damaged)?;
            Err(match module.imports().find(|import| !version::is_log(import.module())) {
                Some(import) => LoadError::Imports(format!("{}.{}", import.module(), import.name())),
                None => LoadError::WrongInterface(complaint.root_cause().to_string()),
            })
        })
    }
}

fn damaged(error: wasmtime::Error) -> LoadError {
    LoadError::Damaged(root_cause(&error))
}

pub(super) fn root_cause(error: &wasmtime::Error) -> String {
    error.root_cause().to_string().lines().next().unwrap_or_default().into()
}
