//! Files to checked rules. All the files of one load share their names.

use std::{collections::HashMap, path::Path, sync::Arc};

use kube::core::Selector;

use super::{
    Filter, Rule, Rules,
    chain::{ChainCompiler, check_native_kinds},
    file::{Expression, RuleEntry, RuleFile, Text, WatchEntry, parse_versioned},
    registry::{NamedMapper, Registry, duplicate, is_built_in},
    versions::pin_to_closures,
};
use crate::{
    diagnostic::error::{Error, Place, Result, Source},
    expr::{
        definitions::NamedPredicate,
        lower::Compiler,
        node::{Expr, Uses},
        syntax::Snippet,
    },
    input::{
        files::{self, MAX_FILE_BYTES},
        yaml::Form,
    },
    mapper::step::WrittenKind,
    model::selector,
};

#[derive(Clone, Debug)]
pub(crate) struct Loader {
    pub registry: Registry,
    entries: Vec<(Arc<Source>, RuleEntry)>,
    origins: Vec<String>,
}

/// The rules in files or folders, with the standard library.
pub(crate) fn load_paths(paths: &[impl AsRef<Path>]) -> Result<Rules> {
    let mut loader = Loader::new(Registry::standard()?);
    paths.iter().try_for_each(|path| loader.add_path(path.as_ref()))?;
    loader.finish()
}

/// The rules in `text`, with the standard library.
#[cfg(any(test, feature = "bench"))]
pub(crate) fn load_text(name: &str, text: &str) -> Result<Rules> {
    let mut loader = Loader::new(Registry::standard()?);
    loader.add_text(name, text)?;
    loader.finish()
}

impl Loader {
    pub fn new(registry: Registry) -> Self {
        Self { registry, entries: Vec::new(), origins: Vec::new() }
    }

    /// Adds a rule file, or those in a folder, where test files are passed over.
    pub fn add_path(&mut self, path: &Path) -> Result<()> {
        self.origins.push(path.display().to_string());
        for file in files::files_under(path, files::is_rules_name)? {
            self.add_source(&files::read_file(&file, MAX_FILE_BYTES)?)?;
        }
        Ok(())
    }

    pub fn add_text(&mut self, name: &str, text: &str) -> Result<()> {
        files::check_size(name, text.len(), MAX_FILE_BYTES)?;
        self.origins.push(name.to_owned());
        self.add_source(&Source::new(name, text.trim_start_matches('\u{feff}')))
    }

    fn add_source(&mut self, source: &Arc<Source>) -> Result<()> {
        let files = parse_versioned(source, |file: &RuleFile| file.version.as_ref())?;
        files.into_iter().try_for_each(|file| self.add_file(source, file))
    }

    pub fn add_file(&mut self, source: &Arc<Source>, file: RuleFile) -> Result<()> {
        self.registry.add_file(source, &file)?;
        self.entries.extend(file.rules.into_iter().map(|entry| (source.clone(), entry)));
        Ok(())
    }

    /// Finds the mistakes in the users' definitions, used or not.
    fn validate_definitions<'a>(&'a self, compiler: &mut ChainCompiler<'a>) -> Result<()> {
        for (name, predicate) in &self.registry.predicates {
            if let NamedPredicate::Written(definition) = predicate
                && !is_built_in(&definition.body.place)
            {
                compiler.expressions.validate(name, definition)?;
            }
        }
        self.registry.mappers.iter().try_for_each(|(name, mapper)| match mapper {
            NamedMapper::Written(definition) if !is_built_in(&definition.place) => compiler.validate(name, definition),
            _ => Ok(()),
        })
    }

    pub fn finish(&self) -> Result<Rules> {
        let mut compiler = ChainCompiler::new(&self.registry);
        self.validate_definitions(&mut compiler)?;
        if self.entries.is_empty() {
            let origins =
                if self.origins.is_empty() { String::new() } else { format!(" in {}", self.origins.join(", ")) };
            return Err(Error::new(format!("there are no rules{origins}"))
                .help("a rule file has `version: 1` and a list of `rules`"));
        }
        let mut places: HashMap<&str, Place> = HashMap::new();
        let mut rules = Vec::new();
        for (source, entry) in &self.entries {
            let place = entry.name.place(source);
            if let Some(first) = places.insert(&entry.name, place.clone()) {
                return Err(duplicate("rule", &entry.name, Some(&first)).at(&place));
            }
            let mut rule = compile_rule(&mut compiler, source, entry)?;
            pin_to_closures(&mut rule)?;
            rules.push(Arc::new(rule));
        }
        Ok(rules)
    }
}

fn compile_rule(compiler: &mut ChainCompiler<'_>, source: &Arc<Source>, entry: &RuleEntry) -> Result<Rule> {
    let place = entry.name.place(source);
    if entry.name.trim().is_empty() || entry.name.contains(char::is_control) {
        return Err(place.error("a rule's name must be one line of text"));
    }
    let (kind, kind_place, filter) = match &entry.watch.value {
        Form::Short(kind) => (kind, entry.watch.place(source), Filter::default()),
        Form::Long(watch) => (&watch.kind.value, watch.kind.place(source), filter(source, watch)?),
    };
    let watched = WrittenKind { named: kind.parse().map_err(|error: Error| error.at(&kind_place))?, place: kind_place };

    let condition = |expressions: &mut Compiler<'_>, written: Option<&Expression>| -> Result<Expr> {
        let snippet = written.map_or_else(
            || Snippet::new("true", place.clone()),
            |text| Snippet::new(&text.0.value, text.0.place(source)),
        );
        let expr = expressions.compile_condition(&snippet)?;
        check_native_kinds(&expr, std::slice::from_ref(&watched.named)).map(|()| expr)
    };
    let when = condition(&mut compiler.expressions, entry.when.as_ref())?;
    let waits_for =
        entry.waits_for.as_ref().map(|text| condition(&mut compiler.expressions, Some(text))).transpose()?;
    if let Some(waits_for) = waits_for.as_ref().filter(|waits_for| waits_for.uses.any_of(Uses::CHANGE)) {
        return Err(waits_for
            .blame(Uses::CHANGE)
            .site
            .error("`waitsFor` describes a state, and this looks at a change"));
    }
    let (chain, targets) = compiler.compile(source, entry.map.as_deref().unwrap_or_default(), &watched.named)?;
    let catch_up = entry.catch_up.unwrap_or(true);
    Ok(Rule { name: entry.name.as_str().into(), place, watched, filter, when, waits_for, chain, targets, catch_up })
}

fn filter(source: &Arc<Source>, watch: &WatchEntry) -> Result<Filter> {
    // These go into a URL's path and into a field selector.
    let checked = |text: &Option<Text>, what: &str, valid: fn(&str) -> bool| match text {
        Some(text) if !valid(text) => Err(text.place(source).error(format!("`{}` is not a valid {what}", text.value))),
        _ => Ok(text.as_ref().map(|text| text.as_str().into())),
    };
    let is_name = |name: &str| {
        !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c.is_control() || "/%,=\\*".contains(c))
    };
    let labels = match &watch.labels {
        None => Selector::default(),
        Some(labels) => match &labels.value {
            Form::Short(text) => selector::parse(text),
            Form::Long(entries) => entries.0.iter().map(|(key, value)| selector::equals(key, value)).collect(),
        }
        .map_err(|error| error.at(&labels.place(source)))?,
    };
    Ok(Filter {
        namespace: checked(&watch.namespace, "namespace", selector::is_dns_name)?,
        name: checked(&watch.name, "name", is_name)?,
        labels,
    })
}
