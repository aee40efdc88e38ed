//! The flags of every command that loads rules.

use std::path::Path;

use clap::Args;

use crate::{
    diagnostic::error::Result,
    language::rules::{Rules, load::Loader, packs::PACKS, registry::Registry},
    model::value::projection::is_identifier,
};

type Setting = (String, String);

#[derive(Args, Clone)]
pub(super) struct RuleArgs {
    /// Use a built-in pack of waits; repeat it for several
    #[arg(long = "pack", value_name = "NAME", env = "KUBEWAKE_PACK", value_delimiter = ',', value_parser = PACKS.map(|pack| pack.name))]
    pub packs: Vec<String>,
    /// Set one of the rules' `params`; for several, repeat it or write a=1,b=2
    #[arg(long, value_name = "NAME=VALUE", env = "KUBEWAKE_SET", value_parser = settings)]
    set: Vec<Settings>,
}

#[derive(Clone)]
struct Settings(Vec<Setting>);

impl RuleArgs {
    /// The rules in the packs and in files or folders, with the standard library.
    pub fn load(&self, paths: &[impl AsRef<Path>]) -> Result<Rules> {
        self.loader(paths)?.finish()
    }

    pub fn loader(&self, paths: &[impl AsRef<Path>]) -> Result<Loader> {
        let mut loader = Loader::new(Registry::standard()?);
        self.packs.iter().try_for_each(|name| loader.add_pack(name))?;
        paths.iter().try_for_each(|path| loader.add_path(path.as_ref()))?;
        self.params().try_for_each(|(name, text)| loader.set_param(name, text))?;
        Ok(loader)
    }

    pub fn params(&self) -> impl Iterator<Item = &Setting> {
        self.set.iter().flat_map(|settings| &settings.0)
    }
}

/// A comma starts the next setting only if `NAME=` follows it, and it is not written `\,`.
fn settings(text: &str) -> Result<Settings, &'static str> {
    let mut settings: Vec<Setting> = Vec::new();
    for part in text.split(',').filter(|_| !text.is_empty()) {
        let setting = part.split_once('=').filter(|(name, _)| is_identifier(name.trim()));
        match (settings.last_mut(), setting) {
            (Some((_, value)), _) if value.ends_with('\\') => *value = format!("{},{part}", &value[..value.len() - 1]),
            (_, Some((name, value))) => settings.push((name.trim().to_owned(), value.to_owned())),
            (Some((_, value)), None) => value.extend([",", part]),
            (None, None) => return Err("write it as NAME=VALUE"),
        }
    }
    Ok(Settings(settings))
}

#[cfg(test)]
mod tests {
    use super::settings;

    #[test]
    fn a_comma_starts_a_setting_only_before_a_name() {
        let read =
            |text| settings(text).map(|all| all.0.iter().map(|(a, b)| format!("{a} is {b}")).collect::<Vec<_>>());
        assert_eq!(read("a=1, b=,c=[1,2]").unwrap(), ["a is 1", "b is ", "c is [1,2]"]);
        assert_eq!(read(r"labels=app=web\,tier=db").unwrap(), ["labels is app=web,tier=db"]);
        assert!(read("").unwrap().is_empty());
        assert!(read("blue").is_err());
    }
}
