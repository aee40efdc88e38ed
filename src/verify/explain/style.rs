//! Colours and tree lines.

use anstyle::{AnsiColor, Style};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Palette {
    pub coloured: bool,
}

impl Palette {
    fn paint(self, style: Style, text: &str) -> String {
        if self.coloured { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }

    pub fn good(self, text: &str) -> String {
        self.paint(AnsiColor::Green.on_default(), text)
    }

    pub fn bad(self, text: &str) -> String {
        self.paint(AnsiColor::Red.on_default(), text)
    }

    pub fn warn(self, text: &str) -> String {
        self.paint(AnsiColor::Yellow.on_default(), text)
    }

    pub fn strong(self, text: &str) -> String {
        self.paint(Style::new().bold(), text)
    }

    pub fn faint(self, text: &str) -> String {
        self.paint(Style::new().dimmed(), text)
    }
}

/// A line, and the lines that hang from it.
pub(crate) struct Branch {
    pub line: String,
    pub children: Vec<Branch>,
}

impl Branch {
    pub fn leaf(line: String) -> Self {
        Self { line, children: Vec::new() }
    }

    pub fn draw(&self, palette: Palette) -> String {
        let mut text = format!("  {}\n", self.line);
        self.draw_children("  ", palette, &mut text);
        text
    }

    fn draw_children(&self, indent: &str, palette: Palette, text: &mut String) {
        for (index, child) in self.children.iter().enumerate() {
            let (twig, below) =
                if index + 1 == self.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            text.extend([palette.faint(&format!("{indent}{twig}")).as_str(), &child.line, "\n"]);
            child.draw_children(&format!("{indent}{below}"), palette, text);
        }
    }
}

pub(crate) fn shortened(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}
