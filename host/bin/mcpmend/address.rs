//! The options with which a shim is given a server's URL and headers. They name variables and files, so that no secret is in `ps`.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use mcpmend::internal::config::MAX_FILE_BYTES;
use mcpmend::internal::files::read_bounded;
use mcpmend::internal::http::{Endpoint, Lookup, Rules};
use mcpmend::internal::prefix::serves_url;
use mcpmend::internal::text::decode;

#[derive(clap::Args, Default)]
#[group(id = "address", conflicts_with = "command")]
#[command(next_help_heading = "For a server at a URL")]
pub struct Address {
    /// Its URL, which must speak Streamable HTTP
    #[arg(long, conflicts_with = "url_env")]
    pub url: Option<String>,
    /// The variable that has the URL, for one with a key in it
    #[arg(long, value_name = "VARIABLE")]
    pub url_env: Option<String>,
    /// The agent whose own entry of this name has the URL and the headers
    #[arg(long, hide = true, requires = "name", value_parser = ["opencode"])]
    pub url_of: Option<String>,
    /// Send the token in this variable as `Authorization: Bearer TOKEN`
    #[arg(long, value_name = "VARIABLE")]
    pub bearer_env: Option<String>,
    /// Send this header with the value of this variable, unless that is empty
    #[arg(long, value_name = "HEADER=VARIABLE")]
    pub header_env: Vec<String>,
    /// Send the headers in this private file, which has a `Name: value` on each line
    #[arg(long, value_name = "FILE")]
    pub header_file: Option<PathBuf>,
}

#[derive(Parser)]
struct ShimLine {
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    address: Address,
    command: Vec<String>,
}

impl Address {
    /// None unless these are the arguments of `mcpmend` for a shim of a server at a URL.
    pub fn in_arguments(args: &[impl AsRef<str>]) -> Option<Self> {
        let args = Vec::from_iter(args.iter().map(AsRef::as_ref));
        Some(ShimLine::try_parse_from(Some(&args).filter(|args| serves_url(args))?).ok()?.address)
    }

    /// Each header of `--header-env`, with its variable.
    pub fn header_variables(&self) -> Result<Vec<(&str, &str)>> {
        let pair = |option| -> Result<_> {
            let pair = str::split_once(option, '=').filter(|(_, variable)| is_variable(variable));
            pair.context("`--header-env` takes a header's name and a variable's, as in `--header-env X-Api-Key=MY_KEY`")
        };
        self.header_env.iter().map(|option| pair(option)).collect()
    }

    /// No error repeats a value, as a secret may have been given in place of a variable's name.
    pub fn endpoint(&self, rules: Rules, env: Lookup<'_>) -> Result<Endpoint> {
        let set = |variable: &str| env(variable).filter(|value| !value.trim().is_empty());
        let required = |variable: &str| set(variable).ok_or_else(|| anyhow!(not_set(variable)));
        let url = match (&self.url, &self.url_env) {
            (Some(url), _) => url.clone(),
            (None, variable) => {
                required(variable.as_ref().context("give a command, `--url` or `--url-env`")?)?
            }
        };
        let mut headers = self.header_file.as_deref().map(headers_in).transpose()?.unwrap_or_default();
        let from_variables = self.header_variables()?.into_iter();
        headers.extend(from_variables.filter_map(|(name, variable)| Some((name.into(), set(variable)?))));
        if let Some(variable) = &self.bearer_env {
            headers.push(("Authorization".into(), format!("Bearer {}", required(variable)?.trim())));
        }
        Ok(Endpoint::new(&url, &headers, rules, env)?)
    }
}

/// What is taken for a variable's name may be a secret, or a part of one. So it is repeated only if it looks like a name.
pub fn not_set(variable: &str) -> String {
    let is_usual = is_variable(variable)
        && variable.to_uppercase() == variable
        && (variable.contains('_') || variable.len() < 16);
    let name = if is_usual {
        format!("the variable `{variable}`")
    } else {
        "a variable that the entry takes".into()
    };
    format!("{name} is not set; set it where the agent starts. Codex gives a shim only those in `env_vars`")
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn headers_in(path: &Path) -> Result<Vec<(String, String)>> {
    let read = || {
        let bytes = read_bounded(path, MAX_FILE_BYTES)?;
        ensure!(
            path.metadata()?.permissions().mode() & 0o077 == 0,
            "other users may read or change it; run `chmod 600` on it"
        );
        ensure!(
            bytes.len() <= MAX_FILE_BYTES,
            "it is over {} MB; it should hold only headers",
            MAX_FILE_BYTES >> 20
        );
        let text = decode(&bytes)?.replace("\r\n", "\n");
        let lines = (1..).zip(text.split(['\r', '\n']).map(str::trim));
        let header = |(number, line): (usize, &str)| {
            let (name, value) = line
                .split_once(':')
                .with_context(|| format!("line {number} is no header; write it as `Name: value`"))?;
            Ok((name.into(), value.into()))
        };
        lines
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            .map(header)
            .collect::<Result<_>>()
    };
    read().with_context(|| format!("header file {}", path.display()))
}
