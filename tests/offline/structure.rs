//! Modules depend one way, in the order of the table in the architecture page.

use std::fs;

use regex::Regex;

use crate::program::repository;

#[test]
fn each_module_uses_only_those_below_it() {
    let page = fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let order: Vec<_> =
        Regex::new(r"(?m)^\| `([a-z]+)` \|").unwrap().captures_iter(&page).map(|row| row[1].to_owned()).collect();
    // `crate::a`, or an entry at the top level of `use crate::{...}` as rustfmt lays it out.
    let (direct, grouped) =
        (Regex::new(r"crate::([a-z]+)").unwrap(), Regex::new(r"(?ms)^use crate::\{(.*?)\};$").unwrap());
    let entry = Regex::new(r"(?m)(?:^|^    |, )([a-z]+)::").unwrap();
    let mut upward = Vec::new();
    for file in walkdir::WalkDir::new(repository("src"))
        .into_iter()
        .map(|file| file.unwrap().into_path())
        .filter(|path| path.is_file())
    {
        let path = file.strip_prefix(repository("src")).unwrap().to_str().unwrap().replace('\\', "/");
        let module = path.split(['/', '.']).next().unwrap();
        if ["lib", "main", "bench"].contains(&module) || path.contains("tests") || path.contains("simulation") {
            continue;
        }
        let rank = order.iter().position(|known| known == module).unwrap_or_else(|| panic!("the page lacks {module}"));
        let text = fs::read_to_string(&file).unwrap();
        let code: Vec<_> = text
            .split("\nmod tests {")
            .next()
            .unwrap()
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
        let code = code.join("\n");
        let groups: Vec<_> = grouped.captures_iter(&code).map(|group| group[1].to_owned()).collect();
        let used = direct.captures_iter(&code).chain(groups.iter().flat_map(|group| entry.captures_iter(group)));
        upward.extend(
            used.filter(|used| order[..rank].iter().any(|above| *above == used[1]))
                .map(|used| format!("{path} uses {}", &used[1])),
        );
    }
    assert_eq!(upward, Vec::<String>::new());
}
