//! Shows a plan as text: what the analysis has found, what each vector does, and the prices.

use super::{Accumulator, Plan, Stage, Update};
use crate::vectorize::graph::{Expr, Graph, Printer};
use crate::vectorize::legality::{
    Direction, Ending, Index, Legal, Pattern, Role, Step, Stream, Term, Test, WideAccess,
};
use core::fmt::{self, Write};

impl Plan {
    pub fn describe(&self, graph: &Graph) -> String {
        let (names, mut text) = (Printer::new(graph), String::new());
        let written =
            analysis(&mut text, &names, &self.legal).and_then(|()| self.write(&mut text, &names));
        written.expect("a string has room");
        format!("  graph:\n{}{text}", names.definitions())
    }

    fn write(&self, out: &mut String, names: &Printer) -> fmt::Result {
        writeln!(out, "  each vector of {} x vscale lanes:", self.body.lanes)?;
        for step in &self.body.steps {
            match step {
                Step::Access(wide) => writeln!(out, "    {}", access(names, wide))?,
                Step::HandBack(when) => writeln!(out, "    hand back{}", names.condition(*when))?,
                Step::FirstTouch(touch) => {
                    let (stream, when) =
                        (stream(names, &touch.stream), names.condition(touch.when));
                    writeln!(out, "    check that {stream} is in page{}{when}", touch.slot)?;
                }
            }
        }
        for wide in self.body.sparse.iter().flat_map(|sparse| &sparse.dense) {
            writeln!(out, "    lane by lane: {}", access(names, wide))?;
        }
        for found in &self.body.accumulators {
            writeln!(out, "    {}: {} {}", found.carried, found.ty, update(names, found))?;
        }

        let stage = |stage: &Stage| match stage {
            Stage::Unmasked(vectors) => format!("unmasked x{vectors}"),
            Stage::Folded => "folded".into(),
            Stage::Overlapped => "overlapped".into(),
            Stage::Repeated => "repeated".into(),
        };
        let stages: Vec<_> = self.stages.all.iter().map(stage).collect();
        writeln!(
            out,
            "  stages: {}, for a count of {} or more",
            stages.join(", "),
            self.stages.least_count
        )?;
        let prices = self.stages.prices;
        writeln!(
            out,
            "  prices: scalar lane {}, vector {}, masked vector {}, entry {}",
            prices.scalar, prices.unmasked, prices.folded, prices.entry
        )
    }
}

fn analysis(out: &mut String, names: &Printer, legal: &Legal) -> fmt::Result {
    let list = |exprs: &mut dyn Iterator<Item = Expr>| {
        exprs.map(|expr| names.name(expr)).collect::<Vec<_>>().join(", ")
    };
    writeln!(out, "  loop:")?;
    let ending = match legal.ending {
        Ending::Resume => "then the scalar loop",
        Ending::Leave { test: Test::Top, .. } => "tested at the top",
        Ending::Leave { test: Test::Bottom, .. } => "tested at the bottom",
    };
    writeln!(out, "    count {}, {ending}", names.name(legal.count))?;
    if legal.copies > 1 {
        writeln!(out, "    rerolled from {} copies", legal.copies)?;
    }
    for (id, carried) in &legal.carried {
        let role = match &carried.role {
            Role::Unknown(_) => "unknown".into(),
            Role::Induction(closed) => format!("induction {}", names.name(*closed)),
            Role::Recurrence(_) => "recurrence".into(),
            Role::Reduction(..) => "reduction".into(),
            Role::Argmin(argmin, _) => format!("argmin by {}", argmin.holder),
        };
        writeln!(out, "    {id} from {}: {role}", names.name(carried.initial))?;
    }
    for place in &legal.promoted {
        writeln!(out, "    {} is kept at {}", place.carried, names.name(place.address))?;
    }
    let decisions = list(&mut legal.decisions.iter().map(|decision| decision.holds));
    let checks = list(&mut legal.premises.iter().chain(&legal.checks).copied());
    let streams = |streams: &[Stream]| {
        streams.iter().map(|found| stream(names, found)).collect::<Vec<_>>().join(", ")
    };
    let paging = &legal.paging;
    let within = if paging.is_primed { "in primed pages" } else { "in the first lane's pages" };
    let peeled = if paging.peeled > 0 { paging.peeled.to_string() } else { String::new() };
    for (title, items) in [
        ("version for", decisions),
        ("checks", checks),
        ("peeled", peeled),
        (within, streams(&paging.streams)),
        ("reading ahead", streams(&paging.read_ahead)),
    ] {
        if !items.is_empty() {
            writeln!(out, "    {title}: {items}")?;
        }
    }
    Ok(())
}

fn stream(names: &Printer, stream: &Stream) -> String {
    format!("{{{}, +, {}}}", names.name(stream.rear), stream.stride)
}

fn access(names: &Printer, wide: &WideAccess) -> String {
    let place = match wide.pattern {
        Pattern::Uniform { address } => format!("at {}", names.name(address)),
        Pattern::Records { start, descending } => {
            format!("{} from {}", if descending { "down" } else { "up" }, names.name(start))
        }
        Pattern::Strided { start, stride } => {
            format!("from {} by {}", names.name(start), names.name(stride))
        }
        Pattern::Indexed(Index { base, index, .. }) => {
            format!("at {}[{}]", names.name(base), names.name(index))
        }
        Pattern::Packed { start, keep } => {
            format!("packed from {}{}", names.name(start), names.condition(keep.when))
        }
        Pattern::Bits { base, first } => {
            format!("from bit {} of {}", names.name(first), names.name(base))
        }
    };
    let field = |field: &Option<Expr>| field.map_or("_".into(), |value| names.name(value));
    let fields: Vec<_> = wide.fields.iter().map(field).collect();
    let verb = if wide.direction == Direction::Load { "load" } else { "store" };
    format!("{verb} {} {place}{}", fields.join(", "), names.condition(wide.when))
}

fn update(names: &Printer, accumulator: &Accumulator) -> String {
    let how = match accumulator.update {
        Update::Lanewise(op, _) => format!("lanewise {}", op.info().name),
        Update::Dot(dot) => format!("{}-way dot with {} of", dot.ways, names.name(dot.product.b)),
        Update::OrderedSum(_) => "ordered sum".into(),
        Update::Count(_) => "count".into(),
        Update::AnyMatch(_) => "any".into(),
        Update::LastMatch(_) => "last".into(),
        Update::Argmin(argmin, _) => format!("argmin by {} of", names.name(argmin.key)),
        Update::Position(..) => "position".into(),
        Update::Carry(op, value) => {
            return format!("running {} of {}", op.info().name, names.name(value));
        }
        Update::Polynomial(factor, value) => {
            return format!("polynomial in {factor} of {}", names.name(value));
        }
        Update::Recurrence(next) => return format!("previous {}", names.name(next)),
    };
    let term = |term: &Term| format!("{}{}", names.name(term.value), names.condition(term.when));
    let terms: Vec<_> = accumulator.update.terms().iter().map(term).collect();
    format!("{how} {}", terms.join(", "))
}
