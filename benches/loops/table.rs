//! Tables of ratios, in Markdown.

pub struct Column {
    pub title: String,
    pub ratios: Vec<f64>,
}

impl Column {
    /// The column of `above[i] / below[i]`.
    pub fn ratio(title: impl Into<String>, above: &[f64], below: &[f64]) -> Self {
        let ratios = above.iter().zip(below).map(|(above, below)| above / below).collect();
        Self { title: title.into(), ratios }
    }

    pub fn geometric_mean(&self) -> f64 {
        (self.ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / self.ratios.len() as f64).exp()
    }
}

pub fn print(title: &str, loops: &[String], columns: &[Column]) {
    let row = |name: &str, cell: &dyn Fn(&Column) -> String| {
        let cells: Vec<_> = columns.iter().map(cell).collect();
        println!("| {name} | {} |", cells.join(" | "));
    };
    println!("\n### {title}\n");
    row("Loop", &|column| column.title.clone());
    println!("|---|{}", "--:|".repeat(columns.len()));
    for (index, name) in loops.iter().enumerate() {
        row(&format!("`{name}`"), &|column| format!("{:.2}", column.ratios[index]));
    }
    row("**Geometric mean**", &|column| format!("**{:.2}**", column.geometric_mean()));
}
