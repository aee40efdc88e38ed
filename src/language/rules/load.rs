//! Files to checked rules. All the files of one load share their names.

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    sync::Arc,
};

use smol_str::SmolStr;

use super::{
    Header, Rule, RuleOrWait, Rules, Wait,
    chain::ChainCompiler,
    context::Context,
    file::{Expression, RuleEntry, RuleFile, Text, WaitEntry, parse_versioned},
    packs::{self, Pack},
    position::check_native_kinds,
    registry::{NamedMapper, Registry, duplicate},
    versions::{pin_rule, pin_wait},
    wait::WaitCompiler,
};
use crate::{
    diagnostic::error::{Error, Result, Source},
    input::files::{self, MAX_FILE_BYTES},
    language::expr::{
        definitions::NamedPredicate,
        node::{Expr, Uses},
    },
    model::{group_kind::GroupKind, selector::is_label_key},
};

#[derive(Clone, Debug)]
pub(crate) struct Loader {
    pub registry: Registry,
    entries: Vec<(Arc<Source>, Entry)>,
    optional_kinds: Vec<GroupKind>,
    origins: Vec<String>,
}

#[derive(Clone, Debug)]
enum Entry {
    Rule(RuleEntry),
    /// With the annotation of its file.
    Wait(WaitEntry, Option<SmolStr>),
}

impl Entry {
    /// What it is, and its name.
    fn named(&self) -> (&'static str, &Text) {
        match self {
            Self::Rule(rule) => ("rule", &rule.name),
            Self::Wait(wait, _) => ("wait", &wait.name),
        }
    }
}

/// The rules in `text`, with the standard library.
#[cfg(any(test, feature = "cli"))]
pub(crate) fn load_text(name: &str, text: &str) -> Result<Rules> {
    let mut loader = Loader::new(Registry::standard()?);
    loader.add_text(name, text)?;
    loader.finish()
}

impl Loader {
    pub fn new(registry: Registry) -> Self {
        Self { registry, entries: Vec::new(), optional_kinds: Vec::new(), origins: Vec::new() }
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

    /// Adds a built-in pack, unless it has been added.
    pub fn add_pack(&mut self, name: &str) -> Result<()> {
        let pack = Pack::named(name)?;
        let origin = format!("{}{name}.yaml", packs::FOLDER);
        if self.origins.contains(&origin) { Ok(()) } else { self.add_text(&origin, pack.text) }
    }

    fn add_source(&mut self, source: &Arc<Source>) -> Result<()> {
        let files = parse_versioned(source, |file: &RuleFile| file.version.as_ref())?;
        files.into_iter().try_for_each(|file| self.add_file(source, file))
    }

    pub fn add_file(&mut self, source: &Arc<Source>, file: RuleFile) -> Result<()> {
        self.registry.add_file(source, &file)?;
        for kind in &file.may_be_absent {
            self.optional_kinds.push(Context::of_file(source).kind(kind)?.named.kind);
        }
        if let Some(key) = file.annotation.as_ref().filter(|key| !is_label_key(key)) {
            return Err(key.place(source).error(format!("`{}` is not a valid annotation key", key.value)));
        }
        let annotation = file.annotation.map(|key| SmolStr::from(key.value));
        let waits = file.waits.into_iter().map(|wait| Entry::Wait(wait, annotation.clone()));
        let entries = file.rules.into_iter().map(Entry::Rule).chain(waits);
        self.entries.extend(entries.map(|entry| (source.clone(), entry)));
        Ok(())
    }

    /// Sets a parameter of a file that has been added. `text` is read as the type of its default.
    pub fn set_param(&mut self, name: &str, text: &str) -> Result<()> {
        self.registry.params.set_text(name, text)
    }

    /// Sets a parameter of a file that has been added, to a value of the type of its default.
    pub fn set_param_value(&mut self, name: &str, value: &serde_json::Value) -> Result<()> {
        self.registry.params.set(name, value)
    }

    /// Finds the mistakes in the users' definitions, used or not.
    fn validate_definitions(&self, compiler: &mut WaitCompiler<'_, '_>) -> Result<()> {
        for (name, predicate) in self.registry.predicates.own() {
            if let NamedPredicate::Written(definition) = predicate {
                compiler.chains.expressions.validate(name, definition)?;
            }
        }
        for (name, cluster) in self.registry.clusters.own() {
            compiler.chains.cluster(name, &cluster.name.place(&cluster.source))?;
        }
        for (name, mapper) in self.registry.mappers.own() {
            if let NamedMapper::Written(definition) = mapper {
                compiler.chains.validate(name, definition)?;
            }
        }
        self.registry.needs.own().try_for_each(|(name, definition)| compiler.validate(name, definition))
    }

    pub fn finish(&self) -> Result<Rules> {
        let waits = self.entries.iter().filter(|(_, entry)| matches!(entry, Entry::Wait(..)));
        let waits: BTreeSet<_> = waits.map(|(_, entry)| entry.named().1.as_str()).collect();
        let mut compiler = WaitCompiler { chains: &mut ChainCompiler::new(&self.registry), waits: &waits };
        self.validate_definitions(&mut compiler)?;
        if self.entries.is_empty() {
            let origins =
                if self.origins.is_empty() { String::new() } else { format!(" in {}", self.origins.join(", ")) };
            return Err(Error::new(format!("there are no rules{origins}"))
                .help("a rule file has `version: 1` and a list of `rules` or of `waits`"));
        }
        let optional_kinds = Arc::from(&self.optional_kinds[..]);
        let mut names = HashMap::new();
        let mut rules = Vec::new();
        for (source, entry) in &self.entries {
            let (what, name) = entry.named();
            if let Some((what, first)) = names.insert(name.as_str(), (what, name.place(source))) {
                return Err(duplicate(what, name, Some(&first)).at(&name.place(source)));
            }
            let optional_kinds = Arc::clone(&optional_kinds);
            rules.push(match entry {
                Entry::Rule(entry) => {
                    let mut rule = compile_rule(compiler.chains, source, entry)?;
                    rule.header.optional_kinds = optional_kinds;
                    pin_rule(&mut rule)?;
                    RuleOrWait::Rule(Arc::new(rule))
                }
                Entry::Wait(entry, annotation) => {
                    let mut wait = Wait { annotation: annotation.clone(), ..compiler.compile(source, entry)? };
                    wait.header.optional_kinds = optional_kinds;
                    pin_wait(&mut wait)?;
                    RuleOrWait::Wait(Arc::new(wait))
                }
            });
        }
        Ok(rules)
    }
}

fn compile_rule(compiler: &mut ChainCompiler<'_>, source: &Arc<Source>, entry: &RuleEntry) -> Result<Rule> {
    let context = Context::of_file(source);
    let name = context.name(&entry.name, "rule")?;
    let place = entry.name.place(source);
    let (watched, filter) = context.watch(&entry.watch, &compiler.registry.params)?;
    let mut condition = |text: &Expression| -> Result<Expr> {
        let expr = compiler.expressions.compile_condition(&context.snippet(text))?;
        check_native_kinds(&expr, std::slice::from_ref(&watched.named)).map(|()| expr)
    };
    let when = condition(entry.when.as_ref().unwrap_or(&Expression::always(&entry.name)))?;
    let waits_for = entry.waits_for.as_ref().map(condition).transpose()?;
    if let Some(waits_for) = waits_for.as_ref().filter(|waits_for| waits_for.uses.any_of(Uses::CHANGE)) {
        return Err(waits_for
            .blame(Uses::CHANGE)
            .site
            .error("`waitsFor` describes a state, and this looks at a change"));
    }
    let (chain, targets) = compiler.compile(source, entry.map.as_deref().unwrap_or_default(), &watched.named)?;
    let catch_up = entry.catch_up.unwrap_or(true);
    let waivers = context.waivers(&entry.waive)?;
    let header = Header { name, place, watched, filter, targets, catch_up, waivers, optional_kinds: Arc::default() };
    Ok(Rule { header, when, waits_for, chain })
}
