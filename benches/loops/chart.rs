//! A bar chart of speeds, as SVG.

use crate::table::Column;

const COLOURS: [&str; 2] = ["#1f6fb2", "#b9c2cb"];
const LEFT: f64 = 130.0;
const TOP: f64 = 50.0;
const ROW: f64 = 22.0;
const PLOT: f64 = 520.0;

/// A bar for each loop and column, with a line where the ratio is 1.
pub fn svg(title: &str, loops: &[String], columns: &[Column; 2]) -> String {
    let most = columns.iter().flat_map(|column| &column.ratios).copied().fold(1.0, f64::max);
    let x = |ratio: f64| ratio / most * PLOT;
    let bottom = TOP + ROW * loops.len() as f64;
    let (width, height) = (LEFT + PLOT + 50.0, bottom + 10.0);

    let mut parts = vec![
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' \
             font-family='sans-serif' font-size='11'>"
        ),
        "<rect width='100%' height='100%' fill='white'/>".into(),
        format!("<text x='{LEFT}' y='18' font-size='13' font-weight='bold'>{title}</text>"),
    ];
    for (index, name) in loops.iter().enumerate() {
        let y = TOP + ROW * index as f64 + 12.0;
        parts.push(format!("<text x='{}' y='{y}' text-anchor='end'>{name}</text>", LEFT - 6.0));
    }
    for (series, (column, colour)) in columns.iter().zip(COLOURS).enumerate() {
        let key = LEFT + 160.0 * series as f64;
        parts.push(format!("<rect x='{key}' y='29' width='10' height='10' fill='{colour}'/>"));
        parts.push(format!("<text x='{}' y='38'>{}</text>", key + 14.0, column.title));
        for (index, &ratio) in column.ratios.iter().enumerate() {
            let (y, length) = (TOP + ROW * index as f64 + 9.0 * series as f64, x(ratio));
            parts.push(format!(
                "<rect x='{LEFT}' y='{y}' width='{length:.1}' height='9' fill='{colour}'/>"
            ));
            let (after, baseline) = (LEFT + length + 3.0, y + 8.0);
            parts.push(format!(
                "<text x='{after:.1}' y='{baseline}' font-size='9'>{ratio:.2}</text>"
            ));
        }
    }
    let one = LEFT + x(1.0);
    parts.push(format!("<path d='M{one:.1} {TOP}V{bottom}' stroke='black' stroke-dasharray='3'/>"));
    parts.join("\n") + "\n</svg>\n"
}
