//! A component's functions, whichever version of the interface it has. What differs is in the adapters.

use wasmtime::component::{
    Component, ComponentExportIndex, ComponentNamedList, Instance, InstancePre, Lift, Lower, TypedFunc,
};
use wasmtime::{Result, Store};

use super::meter::Meter;
use super::types::{CatalogRow, Context, Description, Event, Outcome, PaneSnapshot, State};
use super::{LoadError, v1_0, v1_1};

const DECISIONS: &str = "mcpmend:policy/decisions@";

pub type Describe = TypedFunc<(), (Description,)>;
pub type Snapshot<'a> = TypedFunc<(&'a State,), (Result<PaneSnapshot, String>,)>;
pub type Adopt<'a> = TypedFunc<(&'a State, &'a PaneSnapshot, &'a Context), (Result<State, String>,)>;
pub type MissingServers<'a> = TypedFunc<(&'a [CatalogRow], Option<&'a [String]>), (Vec<String>,)>;

/// A step's outcome, and whether it holds a demand back; or the policy's error.
pub type Decided = Result<(Outcome, bool), String>;

enum Version {
    V1_0,
    V1_1 { check_settings: ComponentExportIndex },
}

/// Where a component has its functions.
pub struct Exports {
    version: Version,
    describe: ComponentExportIndex,
    step: ComponentExportIndex,
    snapshot: ComponentExportIndex,
    adopt: ComponentExportIndex,
    missing_servers: ComponentExportIndex,
}

impl Exports {
    pub fn of(component: &Component) -> Result<Self, LoadError> {
        let lacks = |name: &str| LoadError::WrongInterface(format!("it has no export named `{name}`"));
        // A search by name would take any 1.x for any other.
        let kind = component.component_type();
        let name =
            kind.exports(component.engine()).map(|(name, _)| name).find(|name| name.starts_with(DECISIONS));
        let name = name.ok_or_else(|| lacks(DECISIONS.trim_end_matches('@')))?;
        let interface = component.get_export_index(None, name);
        let find = |name| component.get_export_index(interface.as_ref(), name).ok_or_else(|| lacks(name));
        Ok(Self {
            version: match &name[DECISIONS.len()..] {
                v1_0::VERSION => Version::V1_0,
                v1_1::VERSION => Version::V1_1 { check_settings: find("check-settings")? },
                other => return Err(LoadError::UnknownInterface(other.into())),
            },
            describe: find("describe")?,
            step: find("step")?,
            snapshot: find("snapshot")?,
            adopt: find("adopt")?,
            missing_servers: find("missing-servers")?,
        })
    }

    pub fn version(&self) -> &'static str {
        match self.version {
            Version::V1_0 => v1_0::VERSION,
            Version::V1_1 { .. } => v1_1::VERSION,
        }
    }
}

/// An instance, good for one call.
pub struct Guest<'a> {
    exports: &'a Exports,
    instance: Instance,
    store: &'a mut Store<Meter>,
}

impl<'a> Guest<'a> {
    pub fn new(
        linked: &InstancePre<Meter>,
        exports: &'a Exports,
        store: &'a mut Store<Meter>,
    ) -> Result<Self> {
        Ok(Self { exports, instance: linked.instantiate(&mut *store)?, store })
    }

    /// Fails if a function has another type than the interface gives it.
    pub fn check_types(mut self) -> Result<()> {
        let Exports { version, describe, step, snapshot, adopt, missing_servers } = self.exports;
        let _: (Describe, Snapshot<'_>, Adopt<'_>, MissingServers<'_>) =
            (self.func(describe)?, self.func(snapshot)?, self.func(adopt)?, self.func(missing_servers)?);
        match version {
            Version::V1_0 => self.func(step).map(drop::<v1_0::Step<'_>>),
            Version::V1_1 { check_settings } => {
                self.func(check_settings).map(drop::<v1_1::CheckSettings<'_>>)?;
                self.func(step).map(drop::<v1_1::Step<'_>>)
            }
        }
    }

    pub fn describe(mut self) -> Result<Description> {
        let describe: Describe = self.func(&self.exports.describe)?;
        Ok(describe.call(self.store, ())?.0)
    }

    pub fn check_settings(mut self, settings: &str) -> Result<Result<(), String>> {
        let Version::V1_1 { check_settings } = &self.exports.version else { return Ok(Ok(())) };
        let check: v1_1::CheckSettings<'_> = self.func(check_settings)?;
        Ok(check.call(self.store, (settings,))?.0)
    }

    pub fn step(mut self, state: &State, context: &Context, event: &Event) -> Result<Decided> {
        let Exports { version, step, .. } = self.exports;
        match version {
            Version::V1_0 => v1_0::step(self.func(step)?, self.store, (state, context, event)),
            Version::V1_1 { .. } => v1_1::step(self.func(step)?, self.store, (state, context, event)),
        }
    }

    pub fn snapshot(mut self, state: &State) -> Result<Result<PaneSnapshot, String>> {
        let snapshot: Snapshot<'_> = self.func(&self.exports.snapshot)?;
        Ok(snapshot.call(self.store, (state,))?.0)
    }

    pub fn adopt(
        mut self,
        state: &State,
        last: &PaneSnapshot,
        context: &Context,
    ) -> Result<Result<State, String>> {
        let adopt: Adopt<'_> = self.func(&self.exports.adopt)?;
        Ok(adopt.call(self.store, (state, last, context))?.0)
    }

    pub fn missing_servers(
        mut self,
        rows: &[CatalogRow],
        reported: Option<&[String]>,
    ) -> Result<Vec<String>> {
        let missing: MissingServers<'_> = self.func(&self.exports.missing_servers)?;
        Ok(missing.call(self.store, (rows, reported))?.0)
    }

    fn func<P, R>(&mut self, index: &ComponentExportIndex) -> Result<TypedFunc<P, R>>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift,
    {
        self.instance.get_typed_func(&mut *self.store, index)
    }
}
