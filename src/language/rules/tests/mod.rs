mod limits;
mod mistakes;
mod names;
mod waits;

/// A rule file whose one rule watches Pods and has these further lines, which start on line 5.
fn rule(lines: &str) -> String {
    format!("version: 1\nrules:\n  - name: r\n    watch: Pod\n    {}\n", lines.replace('\n', "\n    "))
}
