//! The settings file, and the `MCPMEND_*` variables that override it.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::files::read_bounded;
use mcpmend::internal::supervisor::SettingsFile;
use mcpmend::internal::text;
use mcpmend::policy::types;
use mcpmend::{Options, Settings};
use toml::{Spanned, Value};

use super::glob::Glob;
use super::suggestion;

const KEYS: [&str; 21] = [
    "claude",
    "auto",
    "required",
    "drop-prefix",
    "strict",
    "ignore",
    "hold-seconds",
    "probe-seconds",
    "policy",
    "notify",
    "shim",
    "stuck-seconds",
    "notify-after-seconds",
    "stateless",
    "passing-variables",
    "cut-after-seconds",
    "show-in-claude",
    "lazy",
    "idle-seconds",
    "watch",
    "only",
];

/// Under `[policy-settings]`, these first ones are taken to be misplaced. No name is added, as a policy may be using it.
const RESERVED: usize = 10;

/// The settings format that this release reads. A file without a `version` has this one.
const VERSION: i64 = 1;

/// The commands' settings. None of them comes from the project's folder, which an agent can write to.
#[derive(Clone)]
pub struct Config {
    /// With the settings, the policy file, and the folders for the cache, the journals and the history.
    pub options: Options,
    /// Whether the wrapper gives the stdio servers shims.
    pub shim: bool,
    /// Whether the alias gives Claude Code the hooks that show outages.
    pub hooks: bool,
    /// Whether the file has the setting `lazy`, even an empty one.
    pub sets_lazy: bool,
    /// Further variables that a shim's memory of its server is the same for.
    pub passing_variables: Vec<String>,
    pub(super) claude: Option<PathBuf>,
    pub notify: Option<PathBuf>,
    pub(super) notify_after: Option<Duration>,
}

impl Config {
    pub fn load() -> Result<Self> {
        let mut config = Self::blank();
        let options = &mut config.options;
        options.policy_file = mcpmend::default_policy_file();
        options.cache_dir = own_folder("XDG_CACHE_HOME", ".cache");
        options.journal_dir = state_folder("journals");
        options.history_dir = state_folder("history");
        options.event_backlog = 256;

        if let Some(path) = Self::file()? {
            if named_file().is_some() || path.exists() {
                config.sets_lazy = config.read_file(&path)?.contains("lazy");
            }
            let read = |path: &Path| Self::reread(path).map_err(|error| format!("{error:#}"));
            config.options.settings_file = Some(SettingsFile { path, read });
        }
        config.read_variables()?;
        Ok(config)
    }

    /// Where the settings file is, or would be.
    pub fn file() -> Result<Option<PathBuf>> {
        ensure!(
            named_file().is_none_or(|path| path.is_absolute()),
            "MCPMEND_CONFIG must be an absolute path"
        );
        Ok(named_file().or_else(|| Some(own_folder("XDG_CONFIG_HOME", ".config")?.join("config.toml"))))
    }

    /// What a flag requires is not ignored, whatever the settings say.
    #[allow(dead_code, reason = "the wrapper has no flags of its own")]
    pub fn require(&mut self, names: Vec<String>) {
        let settings = &mut self.options.settings;
        settings.ignore.retain(|name| !names.contains(name));
        for name in names {
            if settings.leaves_alone(&name) {
                settings.only.push(name.clone());
            }
            if !settings.required.contains(&name) {
                settings.required.push(name);
            }
        }
    }

    /// The policy's settings, for a process that runs. A file that is out of reach, as behind a dangling symlink, has not been removed.
    fn reread(path: &Path) -> Result<serde_json::Map<String, serde_json::Value>> {
        let mut config = Self::blank();
        if !path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
            config.read_file(path)?;
        }
        Ok(config.options.settings.extra)
    }

    /// With no setting and no folder.
    pub fn blank() -> Self {
        Self {
            options: Options::standalone(),
            shim: true,
            hooks: true,
            sets_lazy: false,
            passing_variables: Vec::new(),
            claude: None,
            notify: None,
            notify_after: None,
        }
    }

    /// Returns the names that the file sets.
    fn read_file(&mut self, path: &Path) -> Result<HashSet<String>> {
        self.read_table(path).with_context(|| format!("settings file {}", path.display()))
    }

    fn read_table(&mut self, path: &Path) -> Result<HashSet<String>> {
        let bytes = read_bounded(path, MAX_FILE_BYTES)?;
        ensure!(
            bytes.len() <= MAX_FILE_BYTES,
            "it is over {} MB; it should hold only settings",
            MAX_FILE_BYTES >> 20
        );
        // Text pasted from a web page has no-break spaces, and old editors end lines with a bare CR.
        let text = text::decode(&bytes)?.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ");
        let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
            let line = text::line_at(&text, error.span().map_or(0, |span| span.start));
            anyhow!(
                "line {line}: {}; write settings like `strict = true` or `required = [\"db\"]`",
                error.message().trim_end()
            )
        })?;
        let mut seen = HashSet::new();
        for (key, value) in &table {
            let name = plain(key.get_ref());
            let set = match (&*name, value) {
                _ if !seen.insert(name.clone()) => Err(anyhow!("`{name}` is set twice; keep one")),
                ("version", Value::Integer(VERSION)) => Ok(()),
                ("version", _) => Err(anyhow!("this release reads only version {VERSION}; upgrade mcpmend")),
                ("policy-settings", Value::Table(extra)) => self.set_extra(extra),
                _ => self.set(&name, value, path.parent()),
            };
            set.with_context(|| format!("line {}", text::line_at(&text, key.span().start)))?;
        }
        Ok(seen)
    }

    fn read_variables(&mut self) -> Result<()> {
        for (variable, value) in std::env::vars_os() {
            let variable = variable.to_string_lossy();
            let Some(name) = variable.strip_prefix("MCPMEND_").map(plain) else { continue };
            // Others are ours but not settings, or not ours. A slip of the finger is neither.
            // A table can't be given in a variable.
            let mut keys = KEYS.iter().filter(|key| **key != "watch");
            let is_meant = keys.any(|key| strsim::damerau_levenshtein(key, &name) <= key.len() / 4);
            if is_meant
                && (!value.is_empty()
                    || matches!(
                        &*name,
                        "required" | "ignore" | "only" | "stateless" | "lazy" | "passing-variables"
                    ))
            {
                self.set(&name, &Value::from(&*value.to_string_lossy()), None)
                    .context(variable.into_owned())?;
            }
        }
        Ok(())
    }

    /// Relative paths are taken from `folder`, that of the settings file.
    fn set(&mut self, name: &str, value: &Value, folder: Option<&Path>) -> Result<()> {
        let must_be =
            |what: &str| format!("`{name}` must be {what}, not {}", text::shorten(&value.to_string(), 40));
        let flag = || as_flag(value).with_context(|| must_be("true or false"));
        let seconds =
            || as_seconds(value).with_context(|| must_be("a whole number of seconds, or 0 for off"));
        let names = || as_names(value).with_context(|| must_be("a list of server names"));
        let path =
            |is_program| as_path(value, folder, is_program).with_context(|| must_be("an absolute path"));
        let settings = &mut self.options.settings;
        match name {
            "auto" => settings.auto = flag()?,
            "drop-prefix" => settings.drop_prefix = flag()?,
            "shim" => self.shim = flag()?,
            "show-in-claude" => self.hooks = flag()?,
            "strict" => settings.strict = flag()?,
            "required" => settings.required = names()?,
            "ignore" => settings.ignore = names()?,
            "only" => settings.only = names()?,
            "stateless" => settings.stateless = names()?,
            "lazy" => {
                settings.lazy = match as_flag(value) {
                    Some(is_on) => Vec::from_iter(is_on.then(|| "*".into())),
                    None => names()?,
                }
            }
            "idle-seconds" => settings.idle_seconds = seconds()?,
            "watch" => {
                let table = value
                    .as_table()
                    .with_context(|| must_be(r#"a table: `[watch]`, and then `shop = ["src/**/*.py"]`"#))?;
                settings.watch = table
                    .iter()
                    .map(|(server, globs)| Ok((server.clone(), as_globs(server, globs)?)))
                    .collect::<Result<_>>()?;
            }
            "passing-variables" => {
                let names =
                    as_names(value).filter(|names| !names.concat().contains(['*', '?', '$', '=', ' ']));
                self.passing_variables = names
                    .with_context(|| must_be("a list of the exact names of variables, with no pattern"))?
            }
            "hold-seconds" => settings.hold_seconds = seconds()?,
            "probe-seconds" => (settings.probe_seconds, settings.probes_idle_servers) = (seconds()?, true),
            "stuck-seconds" => settings.stuck_seconds = seconds()?,
            "cut-after-seconds" => settings.cut_after_seconds = seconds()?,
            "notify-after-seconds" => self.notify_after = Some(Duration::from_secs(seconds()?.into())),
            "policy" => self.options.policy_file = Some(path(false)?),
            "claude" => self.claude = Some(path(true)?),
            "notify" => self.notify = Some(path(true)?),
            _ => {
                let help = suggestion(name, KEYS).unwrap_or_else(|| {
                    format!("the settings are {}, and a policy's go under [policy-settings]", KEYS.join(", "))
                });
                bail!("there is no setting `{name}`; {help}");
            }
        }
        Ok(())
    }

    fn set_extra(&mut self, extra: &toml::Table) -> Result<()> {
        for (name, value) in extra {
            let is_ours = KEYS[..RESERVED].contains(&&*plain(name));
            ensure!(!is_ours, "`{name}` is not a policy's own setting; move it above [policy-settings]");
            self.options.settings.extra.insert(name.clone(), serde_json::to_value(value)?);
        }
        Ok(())
    }
}

/// A settings file, to lay over the settings that a policy once had.
#[allow(dead_code, reason = "only one of the commands replays")]
pub struct Overlay {
    settings: Settings,
    named: HashSet<String>,
}

#[allow(dead_code, reason = "as above")]
impl Overlay {
    pub fn read(path: &Path) -> Result<Self> {
        let mut config = Config::blank();
        let named = config.read_file(&std::path::absolute(path)?)?;
        Ok(Self { settings: config.options.settings, named })
    }

    /// The policy's own settings are all the file's. Of the others, those that it does not name stay as they were.
    pub fn over(&self, before: &types::Settings) -> types::Settings {
        let mut after = serde_json::json!(types::Settings::from(&self.settings));
        let before = serde_json::json!(before);
        for (field, value) in after.as_object_mut().into_iter().flatten() {
            if field != "policy_settings" && !self.named.contains(&plain(field)) {
                value.clone_from(&before[field]);
            }
        }
        serde_json::from_value(after).expect("each field has a value of its own type")
    }
}

fn named_file() -> Option<PathBuf> {
    std::env::var_os("MCPMEND_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// No setting moves these, so they can be found even if the settings are broken.
pub fn state_folder(name: &str) -> Option<PathBuf> {
    own_folder("XDG_STATE_HOME", ".local/state").map(|state| state.join(name))
}

pub fn data_folder() -> Option<PathBuf> {
    own_folder("XDG_DATA_HOME", ".local/share")
}

/// `mcpmend` in one of the user's XDG folders; none without a home.
fn own_folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let given = std::env::var_os(variable).map(PathBuf::from);
    let candidates = given.into_iter().chain(std::env::home_dir().map(|home| home.join(in_home)));
    candidates.into_iter().find(|folder| folder.is_absolute()).map(|folder| folder.join("mcpmend"))
}

/// `HOLD_SECONDS`, `hold seconds` and `holdSeconds` are all `hold-seconds`.
fn plain(key: &str) -> String {
    let letters = |key: &str| key.replace(['-', '_', ' '], "").to_lowercase();
    let known =
        KEYS.into_iter().chain(["version", "policy-settings"]).find(|known| letters(known) == letters(key));
    known.map_or_else(|| key.to_lowercase().replace('_', "-"), Into::into)
}

fn as_word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase())
}

fn as_flag(value: &Value) -> Option<bool> {
    match &*as_word(value) {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn as_seconds(value: &Value) -> Option<u32> {
    as_word(value).trim_end_matches(".0").parse().ok()
}

fn as_names(value: &Value) -> Option<Vec<String>> {
    let names: Vec<_> = match value {
        Value::Array(names) => names.iter().map(Value::as_str).collect::<Option<_>>()?,
        _ => value.as_str()?.split(',').collect(),
    };
    Some(names.into_iter().map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect())
}

/// A setting that is written below `[watch]` becomes a part of that table.
fn as_globs(server: &str, value: &Value) -> Result<Vec<String>> {
    let name = plain(server);
    let is_setting = KEYS.contains(&&*name) && !value.to_string().contains(['/', '.']);
    ensure!(!is_setting, "`{name}` is a setting, not a server; move it above [watch]");
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let globs: Option<Vec<_>> =
        items.iter().map(|item| item.as_str().map(str::trim).filter(|it| !it.is_empty())).collect();
    let globs = globs.with_context(|| {
        format!(r#"`{server}` under [watch] must be a list of globs, such as ["src/**/*.py"]"#)
    })?;
    let checked = |glob: &str| {
        Glob::parse(glob).map(|_| glob.into()).with_context(|| format!("the glob `{glob}` of `{server}`"))
    };
    globs.into_iter().map(checked).collect()
}

fn as_path(value: &Value, folder: Option<&Path>, is_program: bool) -> Option<PathBuf> {
    let text = value.as_str().map(str::trim).filter(|text| !text.is_empty())?;
    match text.strip_prefix("~/") {
        Some(in_home) => Some(std::env::home_dir()?.join(in_home)),
        // A bare name is looked for on `PATH`.
        None if Path::new(text).is_absolute() || (is_program && !text.contains('/')) => Some(text.into()),
        None => Some(folder?.join(text)),
    }
}
