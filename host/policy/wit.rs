//! The bindings that release 0.1.0 had for `mcpmend:policy@1.0.0`, for programs that use them.

#![allow(missing_docs, reason = "each method stands for the interface's function of the same name")]

use wasmtime::component::{ComponentExportIndex, Instance, InstancePre};
use wasmtime::{AsContextMut, Result, format_err};

use super::interface::{Adopt, Describe, MissingServers, Snapshot};
pub use super::types::{InputState as Input, Probe as Request, *};
use super::v1_0::Step;

const INTERFACE: &str = "mcpmend:policy/decisions@1.0.0";

/// Where a component has the interface's functions.
#[derive(Clone)]
pub struct GuestIndices([ComponentExportIndex; 5]);

impl GuestIndices {
    pub fn new<T>(linked: &InstancePre<T>) -> Result<Self> {
        let find = |within: Option<ComponentExportIndex>, name| {
            let index = linked.component().get_export_index(within.as_ref(), name);
            index.ok_or_else(|| format_err!("it has no export named `{name}`"))
        };
        let interface = Some(find(None, INTERFACE)?);
        let [describe, step, snapshot, adopt, missing] =
            ["describe", "step", "snapshot", "adopt", "missing-servers"].map(|name| find(interface, name));
        Ok(Self([describe?, step?, snapshot?, adopt?, missing?]))
    }

    /// Fails if a function has another type than the interface gives it.
    pub fn load(&self, mut store: impl AsContextMut, instance: &Instance) -> Result<Guest> {
        let [describe, step, snapshot, adopt, missing_servers] = &self.0;
        Ok(Guest {
            describe: instance.get_typed_func(&mut store, describe)?,
            step: instance.get_typed_func(&mut store, step)?,
            snapshot: instance.get_typed_func(&mut store, snapshot)?,
            adopt: instance.get_typed_func(&mut store, adopt)?,
            missing_servers: instance.get_typed_func(&mut store, missing_servers)?,
        })
    }
}

/// The functions of one instance.
#[derive(Clone)]
pub struct Guest {
    describe: Describe,
    step: Step<'static>,
    snapshot: Snapshot<'static>,
    adopt: Adopt<'static>,
    missing_servers: MissingServers<'static>,
}

impl Guest {
    pub fn func_describe(&self) -> Describe {
        self.describe
    }

    pub fn func_step(&self) -> Step<'_> {
        self.step
    }

    pub fn func_snapshot(&self) -> Snapshot<'_> {
        self.snapshot
    }

    pub fn func_adopt(&self) -> Adopt<'_> {
        self.adopt
    }

    pub fn func_missing_servers(&self) -> MissingServers<'_> {
        self.missing_servers
    }

    pub fn call_describe<S: AsContextMut>(&self, store: S) -> Result<Description> {
        Ok(self.func_describe().call(store, ())?.0)
    }

    pub fn call_step<S: AsContextMut>(
        &self,
        store: S,
        state: &State,
        context: &Context,
        event: &Event,
    ) -> Result<Result<Outcome, String>> {
        Ok(self.func_step().call(store, (state, context, event))?.0)
    }

    pub fn call_snapshot<S: AsContextMut>(
        &self,
        store: S,
        state: &State,
    ) -> Result<Result<PaneSnapshot, String>> {
        Ok(self.func_snapshot().call(store, (state,))?.0)
    }

    pub fn call_adopt<S: AsContextMut>(
        &self,
        store: S,
        state: &State,
        last: &PaneSnapshot,
        context: &Context,
    ) -> Result<Result<State, String>> {
        Ok(self.func_adopt().call(store, (state, last, context))?.0)
    }

    pub fn call_missing_servers<S: AsContextMut>(
        &self,
        store: S,
        rows: &[CatalogRow],
        reported: Option<&[String]>,
    ) -> Result<Vec<String>> {
        Ok(self.func_missing_servers().call(store, (rows, reported))?.0)
    }
}
