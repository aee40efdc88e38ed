//! Modules depend one way: in the order of the table in the architecture page, and without a circle among siblings.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::LazyLock,
};

use regex::Regex;

use crate::program::repository;

/// The path of a module or an item, from the root of the crate.
type Path = Vec<String>;

/// Each module that is not a test, and the paths in this crate that its code names.
fn modules() -> BTreeMap<Path, Vec<Path>> {
    let files = walkdir::WalkDir::new(repository("src")).into_iter().map(|file| file.unwrap().into_path());
    let mut modules = BTreeMap::new();
    for file in files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")) {
        let path = file.strip_prefix(repository("src")).unwrap().to_str().unwrap().replace('\\', "/");
        let module: Path = path.trim_end_matches(".rs").trim_end_matches("/mod").split('/').map(Into::into).collect();
        if ["lib", "main", "bin", "bench"].contains(&&*module[0])
            || path.contains("tests")
            || path.contains("simulation")
        {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        let lines = text.split("\nmod tests {").next().unwrap().lines();
        let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        let named = paths_in(&code.join("\n"), &module);
        modules.insert(module, named);
    }
    modules
}

/// The paths in `code` that start with `crate` or `super`, with the braces of a `use` multiplied out.
fn paths_in(code: &str, module: &Path) -> Vec<Path> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[0-9A-Za-z_]+|::|[!-~]").unwrap());
    let tokens: Vec<_> = TOKEN.find_iter(code).map(|token| token.as_str()).collect();
    let mut paths = Vec::new();
    let mut rest = &tokens[..];
    while let [first, after @ ..] = rest {
        let starts_a_path = ["crate", "super"].contains(first) && after.first() == Some(&"::");
        rest = if starts_a_path { read_tree(rest, module.clone(), &mut paths) } else { after };
    }
    paths
}

/// Reads one path or tree of paths that goes on from `path`, and gives the tokens after it.
fn read_tree<'t>(mut tokens: &'t [&'t str], mut path: Path, paths: &mut Vec<Path>) -> &'t [&'t str] {
    match tokens[0] {
        "{" => {
            while tokens[0] != "}" && tokens[1] != "}" {
                tokens = read_tree(&tokens[1..], path.clone(), paths);
            }
            return &tokens[if tokens[0] == "}" { 1 } else { 2 }..];
        }
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        name => path.push(name.to_owned()),
    }
    if tokens[1] == "::" {
        return read_tree(&tokens[2..], path, paths);
    }
    paths.push(path);
    &tokens[if tokens[1] == "as" { 3 } else { 1 }..]
}

#[test]
fn each_module_uses_only_those_below_it() {
    let page = fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let order: Vec<_> =
        Regex::new(r"(?m)^\| `([a-z]+)` \|").unwrap().captures_iter(&page).map(|row| row[1].to_owned()).collect();
    let mut upward = Vec::new();
    for (module, named) in modules() {
        let rank = order.iter().position(|known| *known == module[0]);
        let above = &order[..rank.unwrap_or_else(|| panic!("the page lacks {}", module[0]))];
        let named = named.iter().filter(|path| above.contains(&path[0]));
        upward.extend(named.map(|path| format!("{} uses {}", module.join("::"), path[0])));
    }
    assert_eq!(upward, Vec::<String>::new());
}

/// A folder counts as one sibling. A parent and its children may use each other.
#[test]
fn siblings_do_not_use_each_other_in_a_circle() {
    let modules = modules();
    let mut uses = BTreeSet::new();
    for (module, named) in &modules {
        for path in named {
            let fork = module.iter().zip(path).position(|(a, b)| a != b);
            let siblings = fork.map(|fork| (&module[..=fork], &path[..=fork]));
            uses.extend(siblings.filter(|(_, used)| modules.contains_key(*used)));
        }
    }
    assert!(uses.len() > modules.len() / 2, "the imports were not understood");
    // What uses nothing, or is used by nothing, is in no circle.
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = uses.iter().copied().unzip();
        if users == used {
            break;
        }
        uses.retain(|(from, to)| used.contains(from) && users.contains(to));
    }
    let circles: Vec<_> = uses.iter().map(|(from, to)| format!("{} uses {}", from.join("::"), to.join("::"))).collect();
    assert_eq!(circles, Vec::<String>::new());
}
