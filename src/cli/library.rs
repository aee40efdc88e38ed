//! `kubewake library`.

use clap::{Args, ValueEnum};

use super::{Finish, terminal};
use crate::{
    diagnostic::{error::Error, text::did_you_mean},
    language::{
        expr::{
            definitions::{NamedPredicate, is_private, is_shorthand},
            described::{described, name_in},
        },
        rules::{
            load::Loader,
            packs::{PACKS, Pack},
            registry::{NamedMapper, Registry},
            waits,
        },
    },
};

/// List the functions of the language, and the packs, predicates and mappers of the standard library
#[derive(Args)]
pub(super) struct Library {
    /// Only the entries whose names hold this text, with their definitions
    name: Option<String>,
    /// Print this pack, as a rule file to copy and change
    #[arg(long, value_name = "NAME", conflicts_with_all = ["name", "output"], value_parser = PACKS.map(|pack| pack.name))]
    pack: Option<String>,
    /// Plain text, or the page of the manual
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Markdown,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
    /// With the way that it is called.
    Function(&'static str),
    Predicate,
    Mapper,
}

struct Entry<'a> {
    name: &'a str,
    sort: Sort,
    params: &'a [String],
    description: &'a str,
    definition: String,
}

impl Entry<'_> {
    fn usage(&self) -> String {
        let with: Vec<_> = self.params.iter().map(|param| format!("{param}: ...")).collect();
        match self.sort {
            Sort::Function(call) => call.to_owned(),
            Sort::Predicate => format!("{}({})", self.name, self.params.join(", ")),
            Sort::Mapper if with.is_empty() => format!("use: {}", self.name),
            Sort::Mapper => format!("use: {}, with: {{{}}}", self.name, with.join(", ")),
        }
    }

    /// The heading that it goes under.
    fn section(&self) -> String {
        let of = match prefix(self.name) {
            "" => "General".to_owned(),
            prefix => format!("`{prefix}`"),
        };
        match self.sort {
            Sort::Function(_) => "Functions".to_owned(),
            Sort::Predicate => format!("{of} predicates"),
            Sort::Mapper => format!("{of} mappers"),
        }
    }
}

impl Library {
    pub fn run(self) -> Finish {
        if let Some(name) = &self.pack {
            return terminal::print(Pack::named(name)?.text);
        }
        let is_asked_for =
            |pack: &&Pack| self.name.as_ref().is_none_or(|name| pack.name.contains(&name.to_lowercase()));
        let packs: Vec<_> = PACKS.iter().filter(is_asked_for).collect();
        let registry = Registry::standard()?;
        let mut entries = entries(&registry);
        if let Some(name) = &self.name {
            let help = did_you_mean(name, entries.iter().map(|entry| entry.name));
            entries.retain(|entry| entry.name.to_lowercase().contains(&name.trim_end_matches("()").to_lowercase()));
            if entries.is_empty() && packs.is_empty() {
                return Err(Error::new(format!("the library has nothing named like `{name}`")).maybe_help(help).into());
            }
        }
        terminal::print(&match self.output {
            Format::Markdown => markdown(&packs, &entries),
            Format::Text => {
                let entries = entries.iter().map(|entry| text(entry, self.name.is_some()));
                let packs = packs.into_iter().map(|pack| pack_text(pack, &registry));
                entries.map(Ok).chain(packs).collect::<Result<_, _>>()?
            }
        })
    }
}

fn entries(registry: &Registry) -> Vec<Entry<'_>> {
    let predicates = registry.predicates.iter().filter_map(|(name, predicate)| {
        let NamedPredicate::Written(written) = predicate else { return None };
        Some(Entry {
            name,
            sort: Sort::Predicate,
            params: &written.params,
            description: &written.description,
            definition: written.body.text.clone(),
        })
    });
    let mappers = registry.mappers.iter().filter_map(|(name, mapper)| {
        let NamedMapper::Written(written) = mapper else { return None };
        let text = &written.place.source.text;
        let start = text[..written.steps.first()?.range.start].rfind('\n')? + 1;
        let indent = &text[start..start + text[start..].find('-')?];
        let lines: Vec<_> = text[start..].lines().map_while(|line| line.strip_prefix(indent)).collect();
        Some(Entry {
            name,
            sort: Sort::Mapper,
            params: &written.params,
            description: &written.description,
            definition: lines.join("\n"),
        })
    });
    let mut entries: Vec<_> =
        predicates.chain(mappers).filter(|entry| !is_private(entry.name) && !is_shorthand(entry.name)).collect();
    entries.sort_by_key(|entry| (prefix(entry.name), entry.sort));
    let function = |(call, description): (&'static str, &'static str)| Entry {
        name: name_in(call),
        sort: Sort::Function(call),
        params: &[],
        description,
        definition: String::new(),
    };
    described().map(function).chain(entries).collect()
}

fn prefix(name: &str) -> &str {
    name.split_once('.').map_or("", |(prefix, _)| prefix)
}

fn text(entry: &Entry<'_>, with_definition: bool) -> String {
    let palette = terminal::palette();
    let definition =
        entry.definition.lines().filter(|_| with_definition).map(|line| format!("      {}\n", palette.faint(line)));
    format!("{}\n    {}\n{}", palette.strong(&entry.usage()), entry.description.trim(), definition.collect::<String>())
}

fn pack_text(pack: &Pack, registry: &Registry) -> Result<String, Error> {
    let mut loader = Loader::new(registry.clone());
    loader.add_pack(pack.name)?;
    let rules = loader.finish()?;
    let unmended: String = waits(&rules)
        .filter(|wait| wait.needs.iter().all(|need| need.says.is_none()))
        .map(|wait| format!("      {}\n", wait.name))
        .collect();
    let usage = terminal::palette().strong(&format!("--pack {}", pack.name));
    let description = pack.description();
    let mut text = format!("{usage}\n    {description}\n    `kubewake library --pack {}` prints it.\n", pack.name);
    if !unmended.is_empty() {
        text += "    These waits have no `says`, so `--only-missed` never wakes for them:\n";
        text += &unmended;
    }
    Ok(text)
}

fn markdown(packs: &[&Pack], entries: &[Entry<'_>]) -> String {
    let mut page = "# The standard library\n\n\
        Look here for the functions, predicates and mappers that come with kubewake. An argument followed by `?` is optional.\n\
        `kubewake library NAME` shows an entry's definition, and `kubewake library -o markdown` generates this page.\n\
        The predicates and mappers are written in [the rule language](language.md), and are in [`predicates/`](../predicates) with their tests.\n"
        .to_owned();
    if !packs.is_empty() {
        page += "\n## Packs\n\n`kubewake library --pack NAME` prints a pack.\n\n| Pack | Waits of |\n|---|---|\n";
        page.extend(packs.iter().map(|pack| format!("| `{}` | {} |\n", pack.name, pack.description())));
    }
    for group in entries.chunk_by(|a, b| a.section() == b.section()) {
        page += &format!("\n## {}\n\n| Entry | Meaning |\n|---|---|\n", group[0].section());
        page.extend(
            group
                .iter()
                .map(|entry| format!("| `{}` | {} |\n", entry.usage(), entry.description.trim().replace('|', "\\|"))),
        );
    }
    page
}
