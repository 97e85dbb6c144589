//! Shows the plan for a nest as text.

use super::Plan;
use super::form::{Access, Carried, Nest, Statement};
use crate::vectorize::graph::Printer;
use crate::vectorize::legality::Direction;

impl Plan {
    pub fn describe(&self) -> String {
        let (names, nest) = (Printer::new(&self.graph), &self.nest);
        let ending =
            if nest.leave.is_some() { "tested at the bottom" } else { "then the scalar loop" };
        let mut lines =
            vec!["nest:".into(), format!("  count {}, {ending}", names.name(nest.count))];
        let checks: Vec<_> =
            nest.premises.iter().chain(&self.checks).map(|&check| names.name(check)).collect();
        lines.push(format!("  checks: {}", checks.join(", ")));
        if let Some(border) = self.border {
            lines.push(format!("  after a border of {}", names.name(border)));
        }
        if let Some(strips) = &self.strips {
            lines.push(format!("  strips of {} after a scalar lane", names.name(strips.room)));
        }
        let tiling = self.tiling;
        lines.push(format!(
            "each tile of {} vectors of {} x vscale lanes:",
            tiling.vectors, tiling.lanes
        ));
        write(&mut lines, &names, nest, &nest.body, 1);
        for (position, carried) in nest.carried.iter().enumerate() {
            if let Carried::Reduction { op, term, .. } = *carried {
                lines.push(format!("  c{position}: {} {}", op.info().name, names.name(term)));
            }
        }
        let [scalar, tile] = tiling.prices;
        lines.push(format!(
            "prices: scalar lane {scalar}, tile {tile}, for a count of {} or more",
            tiling.least_count
        ));
        let text: String = lines.iter().map(|line| format!("  {line}\n")).collect();
        format!("  graph:\n{}{text}", names.definitions())
    }
}

fn write(
    lines: &mut Vec<String>,
    names: &Printer,
    nest: &Nest,
    statements: &[Statement],
    depth: usize,
) {
    let indent = "  ".repeat(depth);
    for statement in statements {
        match *statement {
            Statement::Access(Access { direction, value, address, when, .. }) => {
                let verb = if direction == Direction::Load { "load" } else { "store" };
                let [value, address] = [value, address].map(|expr| names.name(expr));
                lines.push(format!("{indent}{verb} {value} at {address}{}", names.condition(when)));
            }
            Statement::Loop(id) => {
                let inner = &nest.loops[id];
                lines.push(format!(
                    "{indent}for {}{}:",
                    names.name(inner.counter),
                    names.condition(inner.when)
                ));
                for param in &inner.params {
                    let [local, initial, next] =
                        [param.local, param.initial, param.next].map(|it| names.name(it));
                    lines.push(format!("{indent}  {local} is {initial}, then {next}"));
                }
                write(lines, names, nest, &inner.head, depth + 1);
                lines.push(format!("{indent}  go on{}", names.condition(inner.stay)));
                write(lines, names, nest, &inner.tail, depth + 1);
                for result in &inner.results {
                    lines.push(format!(
                        "{indent}{} is the last {}",
                        names.name(result.local),
                        names.name(result.value)
                    ));
                }
            }
            Statement::Exit { .. } => {}
        }
    }
}
