//! A glob of the `[watch]` settings.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobMatcher};

#[allow(dead_code, reason = "the wrapper only checks the settings")]
pub struct Glob {
    /// The part before the first wildcard, which is the whole of a glob that has none.
    pub base: PathBuf,
    /// None for a plain path. It matches paths relative to `base`.
    pub rest: Option<GlobMatcher>,
}

impl Glob {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.starts_with('!'), "a glob can't leave files out; name those that count");
        let path = match text.strip_prefix("~/") {
            Some(in_home) => std::env::home_dir().context("there is no home folder")?.join(in_home),
            None => text.into(),
        };
        let is_plain =
            |part: &Component<'_>| !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']);
        let base: PathBuf = path.components().take_while(is_plain).collect();
        let rest = path.strip_prefix(&base).ok().and_then(Path::to_str).filter(|rest| !rest.is_empty());
        let rest = rest.map(|rest| GlobBuilder::new(rest).literal_separator(true).build()).transpose();
        let rest = rest.map_err(|error| anyhow::anyhow!("{}", error.kind()))?;
        Ok(Self { base, rest: rest.map(|glob| glob.compile_matcher()) })
    }
}
