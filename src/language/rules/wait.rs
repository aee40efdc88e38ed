//! Written waits and needs to checked ones.

use std::{collections::BTreeSet, sync::Arc};

use smol_str::SmolStr;

use super::{
    Header, Need, Quantifier, Test, Wait,
    chain::ChainCompiler,
    context::Context,
    file::{Expression, NeedEntry, Text, WaitEntry},
    position::{Position, Usage, any_kind, check_native_kinds},
    registry::{NeedDefinition, duplicate},
};
use crate::{
    diagnostic::{
        error::{Place, Result, Source},
        text::did_you_mean,
    },
    input::yaml::Located,
    language::{
        expr::{
            definitions::is_built_in,
            lower::expect,
            node::{Expr, Type},
        },
        step::{Action, Step, all_steps},
    },
    model::{kind::KindRef, value::projection::Projection},
};

const TESTS: &str = "`any`, `all`, `none` or `reads`";

pub(super) struct WaitCompiler<'c, 'a> {
    pub chains: &'c mut ChainCompiler<'a>,
    /// The names of all the waits, for `via`.
    pub waits: &'c BTreeSet<&'c str>,
}

impl WaitCompiler<'_, '_> {
    pub fn compile(&mut self, source: &Arc<Source>, entry: &WaitEntry) -> Result<Wait> {
        let context = Context::of_file(source);
        let name = context.name(&entry.name, "wait")?;
        let place = entry.name.place(source);
        let (watched, filter) = context.watch(&entry.waiter, &self.chains.registry.params)?;
        self.chains.start(Usage::Wait);
        let always = Expression::always(&entry.name);
        let r#while = self.on_waiter(&context, entry.r#while.as_ref().unwrap_or(&always), &watched.named)?;
        if entry.needs.is_empty() {
            let help = "list what it waits for under `needs`, as in `- {name: ready, any: object.status.ready}`";
            return Err(place.error(format!("the wait `{name}` has no needs")).help(help));
        }
        let mut needs: Vec<Need> = Vec::new();
        for written in &entry.needs {
            let need = self.need(&context, written, &watched.named)?;
            if let Some(first) = needs.iter().find(|first| first.name == need.name) {
                let error = duplicate("need", &need.name, Some(&first.place));
                return Err(error.at(&need.place).help("give this one a `name` of its own"));
            }
            needs.push(need);
        }
        let header = Header {
            name,
            place,
            targets: vec![watched.named.clone()],
            watched,
            filter,
            catch_up: entry.catch_up.unwrap_or(true),
            waivers: context.waivers(&entry.waive)?,
            optional_kinds: Arc::default(),
        };
        Ok(Wait { header, r#while, needs, report: entry.report.unwrap_or(true), annotation: None })
    }

    /// Finds the mistakes in a named need, also if nothing uses it.
    pub fn validate(&mut self, name: &str, definition: &NeedDefinition) -> Result<()> {
        self.chains.start(Usage::Wait);
        let context = Context::unbound(&definition.params, &definition.place);
        self.named(&context, name, definition, &any_kind()).map(drop)
    }

    fn need(&mut self, context: &Context<'_>, entry: &Located<NeedEntry>, waiter: &KindRef) -> Result<Need> {
        let place = entry.place(context.source);
        self.chains.count_need(&place)?;
        let Some(used) = &entry.r#use else {
            let nameless = || place.error("the need has no `name`").help("add one, or `use` a named need");
            let name = entry.name.as_ref().ok_or_else(nameless)?;
            return self.written(context, name, entry, &place, waiter);
        };
        let place = used.place(context.source);
        let needs = &self.chains.registry.needs;
        let Some(definition) = needs.get(used, is_built_in(&place)) else {
            let help = did_you_mean(used, needs.names()).unwrap_or_else(|| {
                match self.chains.registry.mappers.get(used, false) {
                    Some(_) => format!("that is a mapper: write `of: [{{use: {}}}]`, and a test", used.value),
                    None => "needs are named under `needs`, at the top of a file".to_owned(),
                }
            });
            return Err(place.error(format!("unknown need `{}`", used.value)).help(help));
        };
        if entry.of.is_some() || !tests_of(entry).is_empty() {
            let help = "beside `use` go only `with`, `name`, `says`, `via`, `hint` and `grace`";
            return Err(place.error("a named need brings its own `of` and its own test").help(help));
        }
        let inner = context.bind(used, entry.with.as_ref(), &definition.params, &definition.place.source)?;
        let mut need = self
            .named(&inner, used, definition, waiter)
            .map_err(|error| error.help(format!("`{}` is used at {place}", used.value)))?;
        need.place = place;
        self.describe(context, entry, waiter, &mut need).map(|()| need)
    }

    fn named(
        &mut self,
        context: &Context<'_>,
        name: &str,
        definition: &NeedDefinition,
        waiter: &KindRef,
    ) -> Result<Need> {
        if let Some(used) = &definition.entry.r#use {
            let help = "write its `of` and its test here; two needs can share a mapper and a predicate";
            return Err(used.place(context.source).error("a named need cannot `use` another").help(help));
        }
        let name = Text { value: name.to_owned(), range: definition.place.range.clone() };
        self.written(context, &name, &definition.entry, &definition.place, waiter)
    }

    fn written(
        &mut self,
        context: &Context<'_>,
        name: &Text,
        entry: &NeedEntry,
        place: &Place,
        waiter: &KindRef,
    ) -> Result<Need> {
        if entry.with.is_some() {
            return Err(place.error("`with` belongs beside `use`"));
        }
        let (quantifier, text) = match tests_of(entry)[..] {
            [only] => only,
            [] => {
                let message = format!("the need `{}` has no test: give it one of {TESTS}", name.value);
                return Err(place
                    .error(message)
                    .help("`any: true` is \"it exists\", and `none: true` \"they are gone\""));
            }
            [(first, _), (second, text), ..] => {
                let message = format!("a need has exactly one test, and this has `{first}` and `{second}`");
                return Err(text.0.place(context.source).error(message).help("write a need for each"));
            }
        };
        let mut position = Position::start(waiter);
        let chain = self.chains.chain(context, entry.of.as_deref().unwrap_or_default(), &mut position)?;
        position.check_nothing_just_entered()?;
        let wanted = if quantifier == Quantifier::Reads { Type::Any } else { Type::Bool };
        let expr = expect(self.chains.expression(context, text, &position)?, wanted)?;
        let test = Test { quantifier, expr };
        let mut need = Need {
            name: context.name(name, "need")?,
            place: name.place(context.source),
            tested: test.reads().object,
            tested_of_waiter: tested_of_waiter(&test, &chain),
            chain,
            test,
            says: None,
            via: None,
            hint: None,
            grace: None,
        };
        self.describe(context, entry, waiter, &mut need).map(|()| need)
    }

    /// Sets the parts that a use of a named need may override.
    fn describe(&mut self, context: &Context<'_>, entry: &NeedEntry, waiter: &KindRef, need: &mut Need) -> Result<()> {
        if let Some(name) = &entry.name {
            need.name = context.name(name, "need")?;
        }
        if let Some(says) = &entry.says {
            let says = self.on_waiter(context, says, waiter)?;
            says.check_timeless("`says`, which only reads the waiter's status")?;
            need.says = Some(says);
        }
        if let Some(via) = &entry.via {
            need.via = Some(via.iter().map(|name| self.wait_named(context, name)).collect::<Result<_>>()?);
        }
        need.hint = entry.hint.clone().or(need.hint.take());
        need.grace = entry.grace.map(|grace| grace.0).or(need.grace);
        Ok(())
    }

    fn wait_named(&self, context: &Context<'_>, name: &Text) -> Result<SmolStr> {
        if self.waits.contains(name.as_str()) {
            return Ok(name.as_str().into());
        }
        let help = did_you_mean(name, self.waits)
            .unwrap_or_else(|| "`via` names the waits of the object that this need waits for".to_owned());
        Err(name.place(context.source).error(format!("there is no wait named `{}`", name.value)).help(help))
    }

    fn on_waiter(&mut self, context: &Context<'_>, text: &Expression, waiter: &KindRef) -> Result<Expr> {
        let expr = self.chains.expressions.compile(&context.snippet(text), &context.params)?;
        expr.check_for_wait()?;
        check_native_kinds(&expr, std::slice::from_ref(waiter))?;
        expect(expr, Type::Bool)
    }
}

fn tests_of(entry: &NeedEntry) -> Vec<(Quantifier, &Expression)> {
    let all = [
        (Quantifier::Any, &entry.any),
        (Quantifier::All, &entry.all),
        (Quantifier::None, &entry.none),
        (Quantifier::Reads, &entry.reads),
    ];
    all.into_iter().filter_map(|(quantifier, text)| Some((quantifier, text.as_ref()?))).collect()
}

fn tested_of_waiter(test: &Test, chain: &[Step]) -> Projection {
    let mut read = test.expr.reads().source;
    for step in all_steps(chain) {
        if let Action::Where(test) = &step.action {
            read.merge(&test.reads().source);
        }
    }
    read
}
